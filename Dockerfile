FROM golang:1.26 AS build
WORKDIR /source
COPY go.mod go.sum ./
RUN go mod download
# With .git, from which the version comes.
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o /out/ ./cmd/...

FROM alpine:3.22
RUN addgroup -S -g 10001 crossfade && adduser -S -u 10001 -G crossfade -h /var/lib/crossfade crossfade
COPY --from=build /out/ /usr/local/bin/
COPY deploy/docker/embedded.yaml /etc/crossfade/crossfade.yaml
ENV CROSSFADE_CONFIG=/etc/crossfade/crossfade.yaml
USER 10001:10001
WORKDIR /var/lib/crossfade
VOLUME /var/lib/crossfade
EXPOSE 8080
CMD ["tracker", "serve"]
