// The race detector has nothing to find here, and would have everything compiled twice.
//go:build !race

package compat

import (
	"fmt"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	// forTheNode is all that a program's packages export for the node's sake alone.
	forTheNode = regexp.MustCompile(`^((membership|lease|kv)\.New(Manager|Service)|membership\.CheckClaim|auth\.Credentials\.(Client|Server|Watch))$`)
	// nodesOwn are the packages that a program has no way into.
	nodesOwn = []string{module + "/storage", module + "/transport"}
	// hidden matches the types that a program must not come to depend on.
	hidden = regexp.MustCompile(`/internal/|go\.etcd\.io/|github\.com/cockroachdb/|google\.golang\.org/`)
)

func TestTheAPIKeepsItsPromise(t *testing.T) {
	api := surface{t: t, aliases: map[types.Type]string{}}
	for _, pkg := range publicPackages(t) {
		api.facts = append(api.facts, pkg.Name()+": package "+pkg.Path())
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				api.object(pkg.Name()+"."+name, object)
			}
		}
	}
	Check(t, "testdata/api.txt", api.facts)
}

// surface gathers the facts of an API, so that a change which could break a program
// takes one away, and any other change can only add some.
type surface struct {
	t     *testing.T
	facts []string
	// aliases holds the first public name of each internal type that has one.
	aliases map[types.Type]string
}

func (s *surface) add(name, format string, args ...any) {
	fact := name + ": " + fmt.Sprintf(format, args...)
	switch isHidden := hidden.MatchString(fact); {
	case isHidden != forTheNode.MatchString(name):
		s.t.Errorf("wiring, and nothing else, must show an internal type or one of Raft, pebble, gRPC or protobuf: %s", fact)
	case !isHidden:
		s.facts = append(s.facts, fact)
	}
}

func (s *surface) object(name string, object types.Object) {
	closed := slices.Contains(nodesOwn, object.Pkg().Path())
	switch object := object.(type) {
	case *types.Const:
		s.add(name, "const %s = %s", spell(object.Type()), object.Val().ExactString())
	case *types.Var:
		s.add(name, "var %s", spell(object.Type()))
	case *types.Func:
		if closed {
			s.requireClosed(name, object)
		} else {
			s.add(name, "%s", spell(object.Type()))
		}
	case *types.TypeName:
		if !closed {
			s.typeName(name, object)
		} else if !types.IsInterface(object.Type()) {
			// A pointer is of use only if a function made it, but anyone can make a value.
			for m := range types.NewMethodSet(object.Type()).Methods() {
				if f, ok := m.Obj().(*types.Func); ok && f.Exported() {
					s.requireClosed(name+"."+f.Name(), f)
				}
			}
		}
	}
}

// requireClosed requires one of f's parameters to be of an internal type, or made of one.
func (s *surface) requireClosed(name string, f *types.Func) {
	for p := range f.Signature().Params().Variables() {
		if strings.Contains(spell(p.Type())+spell(p.Type().Underlying()), "/internal/") {
			return
		}
	}
	s.t.Errorf("a program could call %s; make it take a wiring.Pass", name)
}

func (s *surface) typeName(name string, object *types.TypeName) {
	t := types.Unalias(object.Type())
	if first, seen := s.aliases[t]; seen {
		s.add(name, "type = %s", first)
		return
	} else if object.IsAlias() {
		s.aliases[t] = name
	}

	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		s.structType(name, underlying, types.NewMethodSet(t).Len() > 0 || types.NewMethodSet(types.NewPointer(t)).Len() == 0)
	case *types.Interface:
		s.interfaceType(name, underlying)
	case *types.Signature:
		if isOption(underlying) {
			s.add(name, "type func, opaque")
		} else {
			s.add(name, "type %s", spell(underlying))
		}
	default:
		s.add(name, "type %s", spell(underlying))
	}

	// What a value can do, a pointer to it can too.
	for kind, receiver := range map[string]types.Type{"method": t, "pointer's method": types.NewPointer(t)} {
		for m := range types.NewMethodSet(receiver).Methods() {
			if m := m.Obj(); m.Exported() && (receiver == t || types.NewMethodSet(t).Lookup(nil, m.Name()) == nil) {
				s.add(name+"."+m.Name(), "%s%s", kind, strings.TrimPrefix(spell(m.Type()), "func"))
			}
		}
	}
}

func (s *surface) structType(name string, t *types.Struct, isValue bool) {
	s.add(name, "type struct")
	for i := range t.NumFields() {
		field := t.Field(i)
		if !field.Exported() {
			continue
		}
		kind := "field"
		if field.Embedded() {
			kind = "embedded field"
		}
		s.add(name+"."+field.Name(), "%s", strings.TrimSpace(kind+" "+spell(field.Type())+" "+t.Tag(i)))
	}
	// A handle, whose methods are all its pointer's, is only ever compared by pointer.
	if isValue && types.Comparable(t) {
		s.add(name, "comparable")
	}
}

// interfaceType puts all the methods in one fact if a program may implement them,
// since one more would then break it.
func (s *surface) interfaceType(name string, t *types.Interface) {
	var methods []string
	for m := range t.Methods() {
		if !m.Exported() {
			s.add(name, "type interface, sealed")
			return
		}
		methods = append(methods, m.Name())
	}
	s.add(name, "type interface {%s}", strings.Join(methods, ", "))
}

// isOption reports whether f changes something that a program cannot name.
func isOption(f *types.Signature) bool {
	if f.Params().Len() != 1 {
		return false
	}
	pointer, ok := f.Params().At(0).Type().(*types.Pointer)
	if !ok {
		return false
	}
	named, ok := pointer.Elem().(*types.Named)
	return ok && (!named.Obj().Exported() || hidden.MatchString(spell(named)))
}

// spell writes a type without the names of parameters, which may change.
func spell(t types.Type) string {
	return types.TypeString(anonymous(t), func(pkg *types.Package) string {
		if strings.HasPrefix(pkg.Path(), module) && !hidden.MatchString(pkg.Path()) {
			return pkg.Name()
		}
		return pkg.Path()
	})
}

func anonymous(t types.Type) types.Type {
	f, ok := t.(*types.Signature)
	if !ok {
		return t
	}
	unnamed := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(0, nil, "", anonymous(v.Type())))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, unnamed(f.Params()), unnamed(f.Results()), f.Variadic())
}
