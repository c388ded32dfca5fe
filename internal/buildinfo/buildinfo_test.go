package buildinfo

import (
	"runtime/debug"
	"testing"
)

func TestTheBuildIsReadFromWhatTheGoCommandRecorded(t *testing.T) {
	app := func(version string, replacement *debug.Module, settings ...debug.BuildSetting) debug.BuildInfo {
		return debug.BuildInfo{Main: debug.Module{Path: "example.com/app", Version: version}, Settings: settings, Deps: []*debug.Module{
			{Path: libraryModule, Version: "v0.2.0", Replace: replacement}, {Path: "example.com/other", Version: "v9.0.0"},
		}}
	}
	commit := debug.BuildSetting{Key: "vcs.revision", Value: "0123456789abcdef0123"}
	for name, test := range map[string]struct {
		record debug.BuildInfo
		want   Info
	}{
		"the command":      {debug.BuildInfo{Main: debug.Module{Path: libraryModule, Version: "v0.2.0"}}, Info{"v0.2.0", "v0.2.0"}},
		"a program":        {app("v1.4.0+dirty", nil, commit), Info{"v1.4.0+dirty", "v0.2.0"}},
		"only a commit":    {app("(devel)", nil, commit), Info{"0123456789ab", "v0.2.0"}},
		"a fork":           {app("", &debug.Module{Path: "example.com/fork", Version: "v0.2.1"}), Info{"(devel)", "v0.2.1"}},
		"a local checkout": {app("v1.4.0", &debug.Module{Path: "../quorate"}), Info{"v1.4.0", "(devel)"}},
		"no modules":       {debug.BuildInfo{}, Info{"(devel)", "(devel)"}},
	} {
		if got := describe(&test.record); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}
