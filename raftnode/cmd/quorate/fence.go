package main

import (
	"github.com/spf13/pflag"

	"github.com/quorate/quorate/lease/kv"
)

// fenceFlags are the flags that make a write depend on a lock. Their environment variables are those
// that "quorate lock" sets for its command.
type fenceFlags struct {
	flags *pflag.FlagSet
	fence kv.Fence
}

func addFenceFlags(flags *pflag.FlagSet) *fenceFlags {
	f := &fenceFlags{flags: flags}
	flags.Uint64Var(&f.fence.Token, "fence", 0, "apply it only while the lock with this fencing `TOKEN` is held")
	flags.StringVar(&f.fence.Key, "fence-key", "", "the `KEY` that has the revision of --fence while the lock is held")
	return f
}

// get returns the fence, or nil if none was given.
func (f *fenceFlags) get() (*kv.Fence, error) {
	switch {
	case !f.flags.Changed("fence") && f.fence.Key == "":
		return nil, nil
	case f.fence.Token == 0 || f.fence.Key == "":
		return nil, usagef(`a fence needs both --fence, above zero, and --fence-key; "quorate lock" sets them as %s and %s`,
			variableOf("fence"), variableOf("fence-key"))
	}
	return &f.fence, nil
}

// addKeyFenceFlags is for a write to the keys, which takes a fence only from the command line.
func addKeyFenceFlags(flags *pflag.FlagSet) *fenceFlags {
	f := addFenceFlags(flags)
	commandLineOnly(flags, "fence", "fence-key")
	return f
}

// writeOptions returns the fence, if one was given, as an option.
func (f *fenceFlags) writeOptions() ([]kv.WriteOption, error) {
	fence, err := f.get()
	if fence == nil {
		return nil, err
	}
	return []kv.WriteOption{kv.WithFence(*fence)}, nil
}
