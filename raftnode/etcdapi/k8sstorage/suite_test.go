package k8sstorage

import (
	"context"
	"flag"
	"path"
	"reflect"
	"runtime"
	"testing"

	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage/etcd3"
	st "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/featuregate"
	featuretesting "k8s.io/component-base/featuregate/testing"
)

var server = flag.String("server", "quorate", "run the suite against `quorate or etcd`")

// Some of these tests take revisions to be consecutive. Ours are while every command changes a key, as they
// do here, where each test has a cluster to itself.
func TestSuite(t *testing.T) {
	if *server != "quorate" && *server != "etcd" {
		t.Fatalf("-server is %q, and must be quorate or etcd", *server)
	}
	for _, test := range suite {
		for i, off := range test.runs {
			name := test.name
			if i > 0 {
				name += "-without-" + string(off)
			}
			t.Run(name, func(t *testing.T) {
				if off != "" {
					featuretesting.SetFeatureGateDuringTest(t, feature.DefaultFeatureGate, off, false)
				}
				test.run(t.Context(), t, newStore(t))
			})
		}
	}
}

// exported is one of Kubernetes's tests.
type exported struct {
	name string
	run  func(ctx context.Context, t *testing.T, s *store)
	// runs has, for each time that the test is run, the feature that is turned off, if any.
	runs []featuregate.Feature
}

func named(name string, run func(ctx context.Context, t *testing.T, s *store)) exported {
	return exported{name, run, []featuregate.Feature{""}}
}

// bare is for a test that takes only a store, as any interface.
func bare[Store any](run func(context.Context, *testing.T, Store)) exported {
	name := path.Ext(runtime.FuncForPC(reflect.ValueOf(run).Pointer()).Name())[1:]
	return named(name, func(ctx context.Context, t *testing.T, s *store) {
		run(ctx, t, any(s).(Store)) //nolint:errcheck // A store has all the interfaces.
	})
}

func (e exported) without(off featuregate.Feature) exported {
	e.runs = []featuregate.Feature{off}
	return e
}

func (e exported) alsoWithoutStreams() exported {
	e.runs = append(e.runs, features.EtcdRangeStream)
	return e
}

var suite = []exported{
	bare(st.RunTestCreateWithTTL),
	bare(st.RunTestCreateWithKeyExist),
	bare(st.RunTestGet),
	bare(st.RunTestUnconditionalDelete),
	bare(st.RunTestConditionalDelete),
	bare(st.RunTestDeleteWithSuggestion),
	bare(st.RunTestDeleteWithSuggestionAndConflict),
	bare(st.RunTestDeleteWithConflict),
	bare(st.RunTestDeleteWithSuggestionOfDeletedObject),
	bare(st.RunTestValidateDeletionWithSuggestion),
	bare(st.RunTestValidateDeletionWithOnlySuggestionValid),
	bare(st.RunTestPreconditionalDeleteWithSuggestion),
	bare(st.RunTestPreconditionalDeleteWithOnlySuggestionPass),
	bare(st.RunTestGetListRecursivePrefix),
	bare(st.RunTestGuaranteedUpdateWithTTL),
	bare(st.RunTestGuaranteedUpdateWithConflict),
	bare(st.RunTestGuaranteedUpdateWithSuggestionAndConflict),
	bare(st.RunTestListPaging),
	bare(st.RunTestNamespaceScopedList),
	bare(st.RunTestKeySchema),
	bare(st.RunTestWatch),
	bare(st.RunTestDeleteTriggerWatch),
	bare(st.RunTestWatchFromNonZero),
	bare(st.RunTestDelayedWatchDelivery),
	bare(st.RunTestWatchContextCancel),
	bare(st.RunTestWatcherTimeout),
	bare(st.RunTestWatchDeleteEventObjectHaveLatestRV),
	bare(st.RunTestWatchInitializationSignal),
	bare(st.RunTestClusterScopedWatch),
	bare(st.RunTestNamespaceScopedWatch),
	bare(st.RunSendInitialEventsBackwardCompatibility),
	bare(st.RunWatchSemantics).alsoWithoutStreams(),
	bare(st.RunWatchSemanticInitialEventsExtended).alsoWithoutStreams(),
	bare(st.RunWatchListMatchSingle).alsoWithoutStreams(),
	bare(st.RunTestListResourceVersionMatch),
	bare(st.RunTestGuaranteedUpdateChecksStoredData),
	bare(st.RunTestTransformationFailure),
	bare(st.RunTestWatchError),
	bare(st.RunWatchErrorIsBlockingFurtherEvents),
	named("RunTestCreate", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestCreate(ctx, t, s, s.wantStored)
	}),
	named("RunTestGuaranteedUpdate", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestGuaranteedUpdate(ctx, t, s, s.wantStored)
	}),
	named("RunTestDeleteWithConflictAndMissingExpectedTransformOrDecodeError", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestDeleteWithConflictAndMissingExpectedTransformOrDecodeError(ctx, t, s, s.codec.broken.Store)
	}),
	named("RunTestDeleteExpectedTransformOrDecodeError", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestDeleteExpectedTransformOrDecodeError(ctx, t, s, s.codec.broken.Store)
	}),
	named("RunTestDeleteWithSuggestionAndMissingExpectedTransformOrDecodeError", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestDeleteWithSuggestionAndMissingExpectedTransformOrDecodeError(ctx, t, s)
	}),
	named("RunTestList", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestList(ctx, t, s, s.compact, false, s.lists)
	}).alsoWithoutStreams(),
	named("RunTestConsistentList", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestConsistentList(ctx, t, s, s.advance, false, true, false)
	}).alsoWithoutStreams(),
	named("RunTestGetListNonRecursive", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestGetListNonRecursive(ctx, t, s.advance, s)
	}),
	named("RunTestGetListWithErrorAggregation", func(ctx context.Context, t *testing.T, s *store) {
		s.Interface = etcd3.NewStoreWithUnsafeCorruptObjectDeletion(s.Interface, pods)
		st.RunTestGetListWithErrorAggregation(ctx, t, s, corruptObjectError(ctx))
	}),
	named("RunTestGetListWithoutErrorAggregation", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestGetListWithoutErrorAggregation(ctx, t, s, corruptObjectError(ctx))
	}).without(features.AllowUnsafeMalformedObjectDeletion),
	// With that feature, the store makes a read of its own, which these would count.
	named("RunTestListContinuation", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestListContinuation(ctx, t, s, s.wantReads)
	}).without(features.ListFromCacheSnapshot),
	named("RunTestListPaginationRareObject", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestListPaginationRareObject(ctx, t, s, s.wantReads)
	}).without(features.ListFromCacheSnapshot),
	named("RunTestListContinuationWithFilter", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestListContinuationWithFilter(ctx, t, s, s.wantReads)
	}).without(features.ListFromCacheSnapshot),
	named("RunTestListInconsistentContinuation", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestListInconsistentContinuation(ctx, t, s, s.compact)
	}),
	named("RunTestCompactRevision", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestCompactRevision(ctx, t, s, s.advance, s.compact)
	}),
	named("RunTestStats", func(ctx context.Context, t *testing.T, s *store) {
		check(t, s.EnableResourceSizeEstimation(s.keys))
		st.RunTestStats(ctx, t, s, s.codec, s.transformer, true)
	}),
	named("RunTestWatchFromZero", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestWatchFromZero(ctx, t, s, s.compact)
	}),
	named("RunTestWatchWithUnsafeDelete", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestWatchWithUnsafeDelete(ctx, t, s, corruptObjectError(ctx))
	}),
	named("RunOptionalTestProgressNotify", func(ctx context.Context, t *testing.T, s *store) {
		st.RunOptionalTestProgressNotify(ctx, t, s, s.advance)
	}),
	named("RunTestWatchDispatchBookmarkEvents", func(ctx context.Context, t *testing.T, s *store) {
		st.RunTestWatchDispatchBookmarkEvents(ctx, t, s, false)
	}),
}
