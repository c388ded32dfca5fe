package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/internal/wire"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Show the version of this build",
		Example: "  quorate version --json",
		Args:    takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			r := versionReport{Version: "(devel)", Protocol: wire.Protocol, Go: runtime.Version()}
			if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
				r.Version = info.Main.Version
			}
			return a.print(r)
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
