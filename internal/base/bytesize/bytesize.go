// Package bytesize writes sizes for people.
package bytesize

import "fmt"

// Text returns a size such as "1.5 MiB".
func Text(bytes int64) string {
	size, units := float64(bytes)/1024, []string{"KiB", "MiB", "GiB", "TiB"}
	for ; size >= 1024 && len(units) > 1; units = units[1:] {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}
