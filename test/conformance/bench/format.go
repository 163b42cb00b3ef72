package main

import (
	"fmt"
	"math"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

func printHead(titles ...string) {
	printRow(titles...)
	fmt.Println(strings.Repeat("|---", len(titles)) + "|")
}

func printRow(cells ...string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }

// rounded keeps two digits, as runs differ by more than the third.
func rounded(value float64) string {
	if value < 9.95 {
		return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0")
	}
	step := math.Pow(10, math.Floor(math.Log10(value))-1)
	return message.NewPrinter(language.English).Sprintf("%.0f", math.Round(value/step)*step)
}

func duration(nanoseconds float64) string { return scaled(nanoseconds, "ns", "µs", "ms", "s") }

func size(bytes float64) string { return scaled(bytes, "B", "kB", "MB", "GB") }

func scaled(value float64, units ...string) string {
	for ; value >= 995 && len(units) > 1; value /= 1000 {
		units = units[1:]
	}
	return rounded(value) + " " + units[0]
}
