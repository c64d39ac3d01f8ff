package console

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"github.com/crossfade/crossfade/internal/testenv"
)

const desktopWidth, phoneWidth = 1280, 340

// tab is a browser of the test's own. The test fails if its page asks another host for anything, or logs an error.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu       sync.Mutex
	expected []string // parts of errors that the test provokes
	wrongs   []string
}

func browserPath(t *testing.T) string {
	t.Helper()
	for _, name := range []string{os.Getenv("CROSSFADE_TEST_BROWSER"), "chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	testenv.Missing(t, "Chromium: put it on the PATH, or set CROSSFADE_TEST_BROWSER")
	return ""
}

func open(t *testing.T, base string, expectedErrors ...string) *tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(browserPath(t)), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	b := &tab{t: t, ctx: ctx, expected: expectedErrors}
	var watching sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		watching.Wait()
		for _, wrong := range b.wrongs {
			t.Error(wrong)
		}
	})
	must(t, chromedp.Do(ctx, chromedp.EmulateViewport(desktopWidth, 900)))
	messages, requests := chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent)
	watching.Go(func() {
		for message, err := range messages {
			if err == nil {
				b.note(message.String() + " at " + message.URL)
			}
		}
	})
	watching.Go(func() {
		for sent, err := range requests {
			if err == nil && !strings.HasPrefix(sent.Request.URL, base) && !strings.HasPrefix(sent.Request.URL, "data:") {
				b.note("an outside request for " + sent.Request.URL)
			}
		}
	})
	b.do(chromedp.Navigate(base))
	return b
}

func (b *tab) note(wrong string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.ContainsFunc(b.expected, func(part string) bool { return strings.Contains(wrong, part) }) {
		b.wrongs = append(b.wrongs, wrong)
	}
}

func (b *tab) expectErrors(parts ...string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expected = append(b.expected, parts...)
}

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testenv.Timeout)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	must(b.t, err)
	return value
}

func (b *tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	run(b, chromedp.Steps(actions...))
}

// eval puts its arguments into the script as JSON.
func eval[T any](b *tab, script string, args ...string) T {
	b.t.Helper()
	quoted := make([]any, len(args))
	for i, arg := range args {
		quoted[i], _ = json.Marshal(arg)
	}
	return run(b, chromedp.Evaluate[T](fmt.Sprintf(script, quoted...)))
}

func (b *tab) visit(page string) {
	b.t.Helper()
	eval[string](b, "location.hash = %s", "#/"+page)
}

// overlay has the page read its answers, from now on, as a script changes them. The script sees path and body.
func (b *tab) overlay(script string, args ...string) {
	b.t.Helper()
	eval[bool](b, `{
		window.realFetch ??= fetch;
		fetch = async (path, options) => {
			const body = await (await realFetch(path, options)).json();
			`+script+`;
			return Response.json(body);
		};
		dispatchEvent(new Event("refresh"));
	}`, args...)
}

// text returns what the first match shows, with each run of white space as one space.
func (b *tab) text(selector string) string {
	b.t.Helper()
	return strings.Join(strings.Fields(eval[string](b, `document.querySelector(%s)?.innerText ?? ""`, selector)), " ")
}

// await logs what the page shows if the wait fails.
func (b *tab) await(what string, holds func() bool) {
	b.t.Helper()
	met := false
	defer func() {
		if !met {
			b.t.Logf("the page shows: %s", b.text("body"))
		}
	}()
	testenv.Await(b.t, what, holds)
	met = true
}

// sees waits until an element shows all the texts.
func (b *tab) sees(selector string, texts ...string) {
	b.t.Helper()
	b.await(fmt.Sprintf("%s to show %q", selector, texts), func() bool {
		shown := b.text(selector)
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(shown, text) })
	})
}

func (b *tab) awaitTrue(script string, args ...string) {
	b.t.Helper()
	b.await(fmt.Sprint(script, args), func() bool { return eval[bool](b, "Boolean("+script+")", args...) })
}

// click activates an element in one step, since a refresh may move it between a look and a mouse's click.
func (b *tab) click(selector string) {
	b.t.Helper()
	b.awaitTrue(`((element) => element && (element.click(), true))(document.querySelector(%s))`, selector)
}

func (b *tab) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

func (b *tab) focused(selector string) bool {
	b.t.Helper()
	return eval[bool](b, "document.activeElement.matches(%s)", selector)
}

// tabTo presses Tab until an element has the focus.
func (b *tab) tabTo(selector string) {
	b.t.Helper()
	for presses := 0; !b.focused(selector); presses++ {
		if presses == 60 {
			b.t.Fatalf("Tab does not reach %s", selector)
		}
		b.press("\t")
	}
}

func (b *tab) scheme(name string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: name}},
	})
	must(b.t, err)
}

// fits checks that nothing sticks out sideways, on a phone or a desktop. With CROSSFADE_TEST_SCREENSHOTS set to a
// directory, it also saves how the page looks on each, in light and dark.
func (b *tab) fits(name string) {
	b.t.Helper()
	for _, width := range []int64{phoneWidth, desktopWidth} {
		b.do(chromedp.EmulateViewport(width, 900))
		b.awaitTrue(`[document.documentElement, ...document.querySelectorAll("dialog, .card, time-chart")].every((e) => e.scrollWidth <= e.clientWidth)`)
		if dir := os.Getenv("CROSSFADE_TEST_SCREENSHOTS"); dir != "" {
			for _, scheme := range []string{"dark", "light"} {
				b.scheme(scheme)
				must(b.t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d-%s.png", name, width, scheme)), run(b, chromedp.FullScreenshot(100)), 0o600))
			}
		}
	}
}
