package bench

import (
	"flag"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
)

var chartPath = flag.String("chart", "", "write BenchmarkDo's ratios to this SVG file")

type bar struct {
	workload
	driver string
	ratio  float64
}

// writeChart draws bars, two to a workload, on a logarithmic scale from parity.
func writeChart(b *testing.B, bars []bar) {
	if *chartPath == "" {
		return
	}
	const top, rowHeight, parity, doubling = 64, 30, 270, 64
	x := func(ratio float64) float64 { return parity + doubling*math.Log2(ratio) }
	bottom := top + (len(bars)+1)/2*rowHeight
	colours := map[string]string{"postgres": "#1f6fb2", "pgx": "#d9822b"}

	var svg strings.Builder
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	draw(`<svg xmlns="http://www.w3.org/2000/svg" width="740" height="%d" font-family="sans-serif" font-size="12">`, bottom+28)
	draw(`<rect width="740" height="%d" fill="white"/>`, bottom+28)
	draw(`<text x="12" y="24" font-size="15">Lock and unlock cycles a second, as a multiple of tuned SQL</text>`)
	draw(`<text x="12" y="44" fill="%s">lib/pq</text><text x="60" y="44" fill="%s">pgx</text>`, colours["postgres"], colours["pgx"])
	for ratio := 0.5; ratio <= 64; ratio *= 2 {
		draw(`<rect x="%.0f" y="%d" width="1" height="%d" fill="#ddd"/>`, x(ratio), top-6, bottom-top+6)
		draw(`<text x="%.0f" y="%d" text-anchor="middle">%gx</text>`, x(ratio), bottom+16, ratio)
	}
	for i, bar := range bars {
		y := top + i/2*rowHeight + i%2*12
		if i%2 == 0 {
			draw(`<text x="12" y="%d">%d goroutines, %d keys</text>`, y+16, bar.goroutines, bar.keys)
		}
		from, to := min(parity, x(bar.ratio)), max(parity, x(bar.ratio))
		draw(`<rect x="%.1f" y="%d" width="%.1f" height="11" fill="%s"/>`, from, y, max(1, to-from), colours[bar.driver])
		draw(`<text x="%.1f" y="%d" font-size="10">%.1f</text>`, to+4, y+9, bar.ratio)
	}
	draw(`</svg>`)
	singular := strings.NewReplacer(">1 goroutines", ">1 goroutine", " 1 keys", " 1 key")
	if err := os.WriteFile(*chartPath, []byte(singular.Replace(svg.String())), 0o644); err != nil {
		b.Fatal(err)
	}
}
