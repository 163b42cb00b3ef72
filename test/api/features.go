package main

import (
	"fmt"
	"go/types"
	"path"
	"reflect"
	"slices"
	"strings"
)

// lister writes one line for each thing that a program can rely on. Adding to an
// API only adds lines, and whatever can break a program takes one away.
type lister struct {
	module string
	pkg    *types.Package
	lines  []string
}

func features(module string, pkg *types.Package) []string {
	l := &lister{module: module, pkg: pkg}
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			l.object(object)
		}
	}
	return l.lines
}

func (l *lister) add(format string, args ...any) {
	l.lines = append(l.lines, l.short(l.pkg)+": "+fmt.Sprintf(format, args...))
}

func (l *lister) short(pkg *types.Package) string {
	if pkg.Path() == l.module {
		return path.Base(l.module)
	}
	return strings.TrimPrefix(pkg.Path(), l.module+"/")
}

func (l *lister) text(t types.Type) string {
	return types.TypeString(withoutNames(t), func(pkg *types.Package) string {
		if pkg == l.pkg {
			return ""
		}
		return l.short(pkg)
	})
}

// withoutNames drops the names of a function's parameters and results, which are free to change.
func withoutNames(t types.Type) types.Type {
	signature, ok := t.(*types.Signature)
	if !ok || signature.TypeParams().Len() > 0 {
		return t
	}
	bare := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(0, nil, "", withoutNames(v.Type())))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, bare(signature.Params()), bare(signature.Results()), signature.Variadic())
}

func (l *lister) object(object types.Object) {
	switch name := object.Name(); object := object.(type) {
	case *types.Const:
		l.add("const %s %s = %s", name, l.text(object.Type()), object.Val().ExactString())
	case *types.Var:
		l.add("var %s %s", name, l.text(object.Type()))
	case *types.Func:
		l.add("func %s%s", name, strings.TrimPrefix(l.text(object.Type()), "func"))
	case *types.TypeName:
		if object.IsAlias() {
			l.add("type %s = %s", name, l.text(types.Unalias(object.Type())))
		}
		l.members(name, object.Type())
	}
}

func (l *lister) members(name string, t types.Type) {
	switch under := t.Underlying().(type) {
	case *types.Struct:
		l.add("type %s struct", name)
		if types.Comparable(t) {
			l.add("type %s is comparable", name)
		}
		l.fields(name, under, nil)
	case *types.Interface:
		var methods []string
		for method := range under.Methods() {
			methods = append(methods, method.Name())
		}
		// Others can implement it, so a new method breaks them too.
		if !slices.ContainsFunc(slices.Collect(under.Methods()), func(m *types.Func) bool { return !m.Exported() }) {
			l.add("type %s is implemented by {%s}", name, strings.Join(methods, ", "))
		}
		l.add("type %s interface", name)
	default:
		l.add("type %s %s", name, l.text(under))
	}
	// A value's method is a pointer's too, so moving one to the value takes no line away.
	for prefix, receiver := range map[string]types.Type{"": t, "*": types.NewPointer(t)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			if m := method.Obj(); m.Exported() {
				l.add("method (%s%s) %s%s", prefix, name, m.Name(), strings.TrimPrefix(l.text(m.Type()), "func"))
			}
		}
	}
}

// fields includes those of embedded structs, and JSON keys, which files depend on.
func (l *lister) fields(name string, s *types.Struct, within []*types.Struct) {
	for i := range s.NumFields() {
		field := s.Field(i)
		if field.Exported() {
			l.add("field %s.%s %s", name, field.Name(), l.text(field.Type()))
		}
		if key, _, _ := strings.Cut(reflect.StructTag(s.Tag(i)).Get("json"), ","); key != "" && key != "-" {
			l.add("field %s.%s has the JSON key %s", name, field.Name(), key)
		}
		inner := field.Type().Underlying()
		if pointer, ok := inner.(*types.Pointer); ok {
			inner = pointer.Elem().Underlying()
		}
		if embedded, ok := inner.(*types.Struct); ok && field.Embedded() && !slices.Contains(within, embedded) {
			l.fields(name, embedded, append(within, s))
		}
	}
}
