package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/internal/buildinfo"
	"github.com/quorate/quorate/internal/wire"
)

// version replaces the version that the go command recorded, if it is set with
// -ldflags "-X main.version=...". A build from outside version control has no other.
var version string

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Show the version of this build",
		Example: "  quorate version --json",
		Args:    takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			return a.print(versionReport{Version: buildinfo.Own(version).Program, Protocol: wire.Protocol, Go: runtime.Version()})
		},
	}
}

type versionReport struct {
	Version  string `json:"version"`
	Protocol int    `json:"protocol"`
	Go       string `json:"go"`
}

func (r versionReport) lines() []string {
	return []string{fmt.Sprintf("quorate %s, protocol %d, %s", r.Version, r.Protocol, r.Go)}
}
