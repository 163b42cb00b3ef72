package ledger

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/berth/berth/idset"
)

// scribble fills every field by reflection, so it also reaches those yet to be added.
func scribble(t *testing.T, random *rand.Rand, v reflect.Value) {
	if v.Kind() != reflect.Struct && random.IntN(4) == 0 {
		return
	}
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(int64(random.Uint64()) >> random.IntN(64))
	case reflect.String:
		v.SetString([]string{"a", "example.com/gpu", "{", `q"\`, "<", ">", "&", "é\u2028", "\n", "\x7f", "\xff"}[random.IntN(11)])
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		scribble(t, random, v.Elem())
	case reflect.Slice, reflect.Map:
		scribbleItems(t, random, v)
	case reflect.Struct:
		if ids, ok := v.Addr().Interface().(*idset.Set); ok {
			*ids = idset.Of([]int{3, 4, 5, 900}[:random.IntN(5)]...)
		} else if random.IntN(8) > 0 {
			for _, field := range v.Fields() {
				scribble(t, random, field)
			}
		}
	default:
		t.Fatalf("cannot fill a %s", v.Type())
	}
}

func scribbleItems(t *testing.T, random *rand.Rand, v reflect.Value) {
	fresh := func(of reflect.Type) reflect.Value {
		item := reflect.New(of).Elem()
		scribble(t, random, item)
		return item
	}
	switch count := random.IntN(4); {
	case v.Type() == reflect.TypeFor[json.RawMessage]():
		v.SetBytes([]byte(`{ "boot": "<" }`))
	case v.Kind() == reflect.Slice:
		for v.Set(reflect.MakeSlice(v.Type(), 0, count)); count > 0; count-- {
			v.Set(reflect.Append(v, fresh(v.Type().Elem())))
		}
	default:
		for v.Set(reflect.MakeMap(v.Type())); count > 0; count-- {
			v.SetMapIndex(fresh(v.Type().Key()), fresh(v.Type().Elem()))
		}
	}
}

func TestEncoderWritesWhatEncodingJSONWould(t *testing.T) {
	for seed := range uint64(2000) {
		var both struct {
			Line line
			Mark mark
		}
		scribble(t, rand.New(rand.NewPCG(seed, 0)), reflect.ValueOf(&both).Elem())
		want, err := json.Marshal(both)
		var e encoder
		e.open()
		e.key("Line").line(&both.Line)
		e.key("Mark").mark(&both.Mark)
		e.close()
		if err != nil || e.err != nil || string(e.text) != string(want) {
			t.Fatalf("seed %d:\n got %s, %v\nwant %s, %v", seed, e.text, e.err, want, err)
		}
	}
}
