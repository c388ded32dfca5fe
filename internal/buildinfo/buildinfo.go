// Package buildinfo identifies the build of this process, and carries that in the member's claim.
package buildinfo

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

const (
	libraryModule = "github.com/quorate/quorate"
	// unversioned is the go command's word for a module that has no version.
	unversioned = "(devel)"
	maxBytes    = 128
)

// Info identifies a build. It is for people, and nothing is decided by it.
type Info struct {
	// Program is the version of the program that embeds the library, and Library that of the library.
	Program, Library string
}

// Own returns the build of this process. If program is not blank, it replaces the version that
// the go command recorded for the main module.
func Own(program string) Info {
	own := recorded()
	own.Program = cmp.Or(strings.TrimSpace(program), own.Program)
	return own
}

// Check validates the version that a program has given for itself.
func Check(program string) error {
	if program = strings.TrimSpace(program); len(program) > maxBytes || !utf8.ValidString(program) || strings.ContainsFunc(program, unicode.IsControl) {
		return fmt.Errorf("the build %.200q is not one line of UTF-8, of up to %d bytes", program, maxBytes)
	}
	return nil
}

var recorded = sync.OnceValue(func() Info {
	record, _ := debug.ReadBuildInfo() // It is nil in a binary that was built without modules.
	return describe(cmp.Or(record, &debug.BuildInfo{}))
})

func describe(record *debug.BuildInfo) Info {
	info := Info{Program: cmp.Or(record.Main.Version, unversioned), Library: unversioned}
	for _, setting := range record.Settings {
		// In a workspace, the go command records the commit and no version.
		if setting.Key == "vcs.revision" && info.Program == unversioned {
			info.Program = fmt.Sprintf("%.12s", setting.Value)
		}
	}
	if record.Main.Path == libraryModule {
		info.Library = info.Program
	}
	for _, module := range record.Deps {
		if module.Path == libraryModule {
			info.Library = cmp.Or(cmp.Or(module.Replace, module).Version, unversioned)
		}
	}
	return info
}
