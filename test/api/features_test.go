package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"testing"
)

func featuresOf(t *testing.T, source string) []string {
	t.Helper()
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, "p.go", "package p;"+source, 0)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := new(types.Config).Check("m/p", positions, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return features("m", pkg)
}

func TestWhatBreaks(t *testing.T) {
	for _, c := range []struct {
		before, after string
		breaks        bool
	}{
		{"func F(a int) {}", "func F(b int) {}; func G() {}", false},
		{"func F(func(a int)) {}", "func F(func(b int)) {}", false},
		{"func f() {}", "", false},
		{"func F() {}", "", true},
		{"func F(int) {}", "func F(int64) {}", true},
		{"func F(int) {}", "func F(int, ...int) {}", true},
		{"func F[T any](T) {}", "func F[T comparable](T) {}", true},
		{"const C = 1", "const C = 2", true},
		{"const C = 1", "const C int = 1", true},
		{"var V int", "var V uint", true},
		{"type T int", "type T string", true},
		{"type T = int", "type T int", true},
		{"type T struct{ A int; b int }", "type T struct{ A, B int }", false},
		{"type T struct{ A int }", "type T struct{ A int; b []int }", true},
		{"type T struct{ A int }", "type T struct{ a int }", true},
		{"type T struct{ A int `json:\"a\"` }", "type T struct{ A int `json:\"a,omitzero\"` }", false},
		{"type T struct{ A int `json:\"a\"` }", "type T struct{ A int `json:\"b\"` }", true},
		{"type T struct{ *t }; type t struct{ *t; A int }", "type T struct{ *t }; type t struct{}", true},
		{"type T struct{ t }; type t int; func (t) M() {}", "type T struct{ t }; type t int", true},
		{"type T int; func (*T) M() {}", "type T int; func (T) M() {}", false},
		{"type T int; func (T) M() {}", "type T int; func (*T) M() {}", true},
		{"type I interface{ M() }", "type I interface{ M(); N() }", true},
		{"type I interface{ M() }", "type I interface{ M(); n() }", true},
		{"type I interface{ M() }", "type I interface{ M(int) }", true},
		{"type I interface{ M(); n() }", "type I interface{ M(); n(); O() }", false},
	} {
		if broken := missing(featuresOf(t, c.before), featuresOf(t, c.after)); (len(broken) > 0) != c.breaks {
			t.Errorf("from %q to %q: broken are %q", c.before, c.after, broken)
		}
	}
}
