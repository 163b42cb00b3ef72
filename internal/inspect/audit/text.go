package audit

import (
	"bytes"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/internal/text/printable"
)

// WriteText writes the report for people: findings first, and the verdict last.
func (r *Report) WriteText(w io.Writer) error {
	var text bytes.Buffer
	for _, finding := range r.Findings {
		fmt.Fprintf(&text, "%s: %s\n  %s\n\n", finding.Kind, printable.Line(finding.Message), finding.Remedy)
	}
	if len(r.HugePages) > 0 {
		table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "NODE\tPAGES\tTOTAL\tRESERVED\tBOOKED\tFREE")
		for _, pool := range r.HugePages {
			fmt.Fprintf(table, "%d\t%s\t%d\t%d\t%d\t%d\n", pool.Node, pool.Resource, pool.Total, pool.Reserved, pool.Booked, pool.Free)
		}
		table.Flush()
		text.WriteByte('\n')
	}
	for _, note := range r.Notes {
		fmt.Fprintln(&text, "Note:", printable.Line(note))
	}
	for _, gap := range r.Unchecked {
		fmt.Fprintln(&text, "Not checked:", printable.Line(gap))
	}
	fmt.Fprintln(&text, r.verdict())
	_, err := text.WriteTo(w)
	return err
}

func (r *Report) verdict() string {
	verdict := "No findings"
	if count := len(r.Findings); count > 0 {
		verdict = phrase.Count(count, "finding")
	}
	if len(r.Unchecked) > 0 {
		verdict += " in what could be checked"
	}
	books := "berth's books"
	if r.Books == Kubelet {
		books = "the kubelet's books"
	}
	if r.Holders == 0 {
		return fmt.Sprintf("%s; nothing is held in %s.", verdict, books)
	}
	verdict = fmt.Sprintf("%s; %d of %s in %s running", verdict, r.Running, phrase.Count(r.Holders, "holder"), books)
	if !r.ExclusiveCPUs.IsZero() {
		verdict += ", with exclusive " + phrase.CPUs(r.ExclusiveCPUs)
	}
	return verdict + "."
}
