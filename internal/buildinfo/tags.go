package buildinfo

import (
	"fmt"
	"maps"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// A claim carries its build in these tags, which are part of the storage format. Replicas of every
// protocol store tags alike, so builds can be seen during an upgrade from any release. A field of the
// claim could be stored only once the upgrade was over.
const (
	programKey = "quorate/build"
	libraryKey = "quorate/library"
)

// CheckTags refuses a program's tags if they use a key that carries the build.
func CheckTags(configured map[string]string) error {
	for _, key := range []string{programKey, libraryKey} {
		if _, used := configured[key]; used {
			return fmt.Errorf("the tag key %q is reserved for the member's build; choose another", key)
		}
	}
	return nil
}

// Tags returns the tags of a claim, in order: those that the program configured, and those of the
// build if there is room for them. Every release refuses a claim whose tags are past the limit.
func Tags(configured map[string]string, build Info) []*wire.Tag {
	all, size := map[string]string{programKey: build.Program, libraryKey: build.Library}, 0
	maps.Copy(all, configured)
	for key, value := range all {
		size += len(key) + len(value)
	}
	if size > rsm.MaxTagBytes {
		all = configured
	}
	var tags []*wire.Tag
	for _, key := range slices.Sorted(maps.Keys(all)) {
		tags = append(tags, &wire.Tag{Key: key, Value: all[key]})
	}
	return tags
}

// Split is the inverse of [Tags]. The build is zero if the tags have none.
func Split(tags []*wire.Tag) (configured []*wire.Tag, build Info) {
	for _, tag := range tags {
		switch tag.GetKey() {
		case programKey:
			build.Program = tag.GetValue()
		case libraryKey:
			build.Library = tag.GetValue()
		default:
			configured = append(configured, tag)
		}
	}
	return configured, build
}
