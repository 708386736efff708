#include "profile/counts.h"
#include "store/store.h"
#include "tests/unit/test.h"

#include <ftw.h>
#include <sqlite3.h>
#include <unistd.h>

enum { ALICE = 1001, BOB = 1002, NOON = 1800000000, PERIOD_NS = 2000000 };

typedef struct {
    char *dir;
    PfxStore *store;
    PfxFile *app;
} Fixture;

typedef struct {
    Pfx__Job *job;
    PfxFds files;
} Loaded;

static void clear_loaded(Loaded *loaded) {
    pfx_message_free(loaded->job);
    pfx_fds_close(&loaded->files);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Loaded, clear_loaded)

static PfxFile *file_with(const char *contents, PfxFile *origin) {
    return pfx_file_new(pfx_memfd_sealed("test", contents, strlen(contents)), "app", origin);
}

static int create(void **state) {
    Fixture *fixture = *state = g_new(Fixture, 1);

    fixture->dir = g_dir_make_tmp("profix-XXXXXX", NULL);
    fixture->store = pfx_store_open(fixture->dir, NULL);
    fixture->app = file_with("first build", NULL);
    return !fixture->store;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *at) {
    return remove(path);
}

static int destroy(void **state) {
    g_autofree Fixture *fixture = *state;
    g_autofree char *dir = fixture->dir;

    pfx_store_free(fixture->store);
    pfx_file_unref(fixture->app);
    return nftw(dir, remove_entry, 8, FTW_DEPTH);
}

static PfxBatch *batch_at(uid_t owner, int64_t time) {
    PfxBatch *batch = pfx_batch_new(owner, "it's; DROP", PERIOD_NS);

    batch->time = time;
    return batch;
}

static void add_samples(const Fixture *fixture, uid_t owner, int64_t time, PfxFile *file,
                        uint64_t offset, uint64_t count) {
    g_autoptr(PfxBatch) batch = batch_at(owner, time);

    pfx_batch_add_stack(batch, (PfxStackFrame[]){ { file, offset }, { file, time % 7 } }, 2, false,
                        count);
    assert_true(pfx_store_add(fixture->store, batch, NULL));
}

static Loaded load(const Fixture *fixture, uid_t owner, int64_t since, GError **error) {
    Loaded loaded = { pfx_message_new(&pfx__job__descriptor), { 0 } };

    pfx_store_load(fixture->store, &(PfxProgramQuery){ "it's; DROP", owner, 0 }, since, NULL,
                   loaded.job, &loaded.files, error);
    return loaded;
}

static void test_samples_add_up_over_any_period_after_reopening(void **state) {
    enum { WINDOWS = 10, OFFSETS = 20 };
    Fixture *fixture = *state;
    g_autoptr(GRand) random = g_rand_new_with_seed(6);
    uint64_t expected[WINDOWS][OFFSETS] = { 0 };

    for (int i = 0; i < 500; i++) {
        int second = g_rand_int_range(random, 0, WINDOWS * PFX_WINDOW_SECONDS);
        int offset = g_rand_int_range(random, 0, OFFSETS), count = g_rand_int_range(random, 1, 100);

        add_samples(fixture, ALICE, NOON + second, fixture->app, offset, count);
        for (int since = 0; since <= second / PFX_WINDOW_SECONDS; since++)
            expected[since][offset] += count;
    }
    pfx_store_free(fixture->store);
    fixture->store = pfx_store_open(fixture->dir, NULL);

    for (int64_t since = 0; since < WINDOWS; since++) {
        g_auto(Loaded) loaded = load(fixture, ALICE, NOON + since * PFX_WINDOW_SECONDS, NULL);
        const Pfx__Evidence *evidence = loaded.job->evidence[0];
        uint64_t found[OFFSETS] = { 0 }, total = 0;

        for (size_t i = 0; i < evidence->n_offsets; i++)
            total += found[evidence->offsets[i]] = evidence->cpu_ns[i] / PERIOD_NS;
        assert_memory_equal(found, expected[since], sizeof found);
        assert_int_equal(evidence->samples, total);
    }
}

static void test_burst_counts_add_up_within_and_across_windows(void **state) {
    const Fixture *fixture = *state;

    for (int64_t i = 0; i < 4; i++) {
        g_autoptr(PfxBatch) batch = batch_at(ALICE, NOON + i * 40);
        g_autoptr(Pfx__FunctionCounts) counts = pfx_message_new(&pfx__function_counts__descriptor);

        counts->exposure_ns = 10;
        if (i > 0) { /* The first burst did not see it run. */
            PFX_APPEND(counts, counts, 5);
            PFX_APPEND(counts, counts, i);
            pfx_counts_add_value(counts, 0, 0x4000, 2);
        }
        batch->bursts = 1;
        pfx_batch_add_counts(batch, fixture->app, counts);
        assert_true(pfx_store_add(fixture->store, batch, NULL));
    }
    g_auto(Loaded) loaded = load(fixture, ALICE, 0, NULL);
    const Pfx__FunctionCounts *total = loaded.job->evidence[0]->functions[0];
    assert_int_equal(total->exposure_ns, 40);
    assert_memory_equal(total->counts, ((uint64_t[]){ 15, 6 }), 2 * sizeof(uint64_t));
    assert_int_equal(total->n_values, 1);
    assert_int_equal(total->values[0]->count, 6);
}

static void test_binaries_are_told_apart_by_content_and_kept_whole(void **state) {
    const Fixture *fixture = *state;
    g_autoptr(PfxFile) same = file_with("first build", NULL);
    g_autoptr(PfxFile) other = file_with("second build", NULL);
    g_autoptr(PfxFile) generated = file_with("generated", other);
    char text[32] = "";

    add_samples(fixture, ALICE, NOON, fixture->app, 1, 1);
    add_samples(fixture, ALICE, NOON, same, 1, 1);
    add_samples(fixture, ALICE, NOON + 100, generated, 1, 7);
    g_auto(Loaded) loaded = load(fixture, ALICE, 0, NULL);
    assert_int_equal(loaded.job->n_evidence, 3);
    assert_true(read(loaded.files.fds[1], text, sizeof text - 1) > 0);
    assert_string_equal(text, "second build");
    assert_int_equal(loaded.job->evidence[0]->samples, 2);
    assert_int_equal(loaded.job->evidence[2]->origin, 2);
}

static void test_one_name_is_a_different_program_for_each_user(void **state) {
    const Fixture *fixture = *state;
    g_autoptr(GError) absent = NULL;
    g_autoptr(GError) ambiguous = NULL;

    add_samples(fixture, ALICE, NOON, fixture->app, 1, 3);
    g_auto(Loaded) nothing = load(fixture, BOB, 0, &absent);
    assert_int_equal(nothing.job->n_evidence, 0);
    assert_contains(absent->message, "no program named");

    add_samples(fixture, BOB, NOON, fixture->app, 1, 4);
    g_auto(Loaded) own = load(fixture, ALICE, 0, NULL);
    assert_int_equal(own.job->evidence[0]->samples, 3);
    g_auto(Loaded) any = load(fixture, PFX_ANY_OWNER, 0, &ambiguous);
    assert_contains(ambiguous->message, "--user");
}

static void test_old_windows_expire_with_their_binaries_but_a_stopped_program_stays(void **state) {
    const Fixture *fixture = *state;
    g_autoptr(PfxFile) old = file_with("old build", NULL);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, "old build", -1);
    g_autofree char *copy = g_build_filename(fixture->dir, "binaries", digest, NULL);

    add_samples(fixture, BOB, NOON, fixture->app, 1, 1);
    add_samples(fixture, ALICE, NOON, old, 1, 1);
    add_samples(fixture, ALICE, NOON + PFX_RETENTION_SECONDS + PFX_WINDOW_SECONDS, fixture->app, 2,
                1);
    assert_int_equal(access(copy, F_OK), 0);
    assert_true(pfx_store_expire(fixture->store, NULL));
    assert_int_equal(access(copy, F_OK), -1);

    g_auto(Loaded) alice = load(fixture, ALICE, 0, NULL);
    g_auto(Loaded) bob = load(fixture, BOB, 0, NULL);
    assert_int_equal(alice.job->n_evidence, 1);
    assert_int_equal(alice.job->evidence[0]->offsets[0], 2);
    assert_int_equal(bob.job->n_evidence, 1);
}

static void assert_refused_untouched(const char *dir, const char *path, const char *reason) {
    g_autofree char *before = NULL, *after = NULL;
    g_autoptr(GError) error = NULL;
    gsize size, size_after;

    assert_true(g_file_get_contents(path, &before, &size, NULL));
    assert_null(pfx_store_open(dir, &error));
    assert_contains(error->message, path);
    assert_contains(error->message, reason);
    assert_true(g_file_get_contents(path, &after, &size_after, NULL));
    assert_int_equal(size, size_after);
    assert_memory_equal(before, after, size);
}

static void test_a_newer_or_damaged_database_is_refused_untouched(void **state) {
    Fixture *fixture = *state;
    g_autofree char *path = g_build_filename(fixture->dir, "profiles.db", NULL);
    sqlite3 *db;

    g_clear_pointer(&fixture->store, pfx_store_free);
    sqlite3_open(path, &db);
    sqlite3_exec(db, "PRAGMA user_version = 99", NULL, NULL, NULL);
    sqlite3_close(db);
    assert_refused_untouched(fixture->dir, path, "schema version 99");

    g_file_set_contents(path, "These are somebody's notes, and no database at all.", -1, NULL);
    assert_refused_untouched(fixture->dir, path, "not a database");
}

static void test_a_store_of_the_first_version_opens_whole(void **state) {
    Fixture *fixture = *state;
    g_autofree char *path = g_build_filename(fixture->dir, "profiles.db", NULL), *script = NULL;
    PfxProgramQuery query = { "b", 0, 0 };
    sqlite3 *db;

    g_clear_pointer(&fixture->store, pfx_store_free);
    unlink(path);
    assert_true(g_file_get_contents("fixtures/store-1.sql", &script, NULL, NULL));
    sqlite3_open(path, &db);
    assert_int_equal(sqlite3_exec(db, script, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);

    assert_non_null(fixture->store = pfx_store_open(fixture->dir, NULL));
    assert_true(pfx_store_steer(fixture->store, &query, PFX__STEER__ACTION__OFF, NULL));
    g_autoptr(json_t) status = pfx_store_status(fixture->store, &query, NULL);
    int samples, bursts, is_off;
    assert_int_equal(json_unpack(status, "[{s:i,s:i,s:{s:b}}]", "samples", &samples, "bursts",
                                 &bursts, "jit", "off", &is_off),
                     0);
    assert_int_equal(samples, 1002 + 7646 + 42);
    assert_int_equal(bursts, 69);
    assert_true(is_off);
}

static double cached_cost(const Fixture *fixture, PfxCodeKey key, PfxVerdicts *verdicts) {
    Pfx__KeptCode *kept;

    assert_true(pfx_store_recall(fixture->store, &key, verdicts, &kept, NULL));
    double cost = kept ? kept->cost : 0;
    pfx_message_free(kept);
    return cost;
}

static void test_code_is_cached_by_user_content_and_cpu(void **state) {
    const Fixture *fixture = *state;
    g_autoptr(PfxFile) same = file_with("first build", NULL);
    g_autoptr(PfxFile) other = file_with("later build", NULL);
    const PfxCodeKey key = { ALICE, "app", fixture->app, "zen" };
    Pfx__KeptCode kept = PFX__KEPT_CODE__INIT;
    PfxVerdicts verdicts;

    kept.cost = 0.5;
    assert_true(pfx_store_cache(fixture->store, &key, &kept, NULL));
    assert_true(cached_cost(fixture, (PfxCodeKey){ ALICE, "renamed", same, "zen" }, &verdicts) ==
                0.5);
    assert_true(cached_cost(fixture, (PfxCodeKey){ BOB, "app", same, "zen" }, &verdicts) == 0);
    assert_true(cached_cost(fixture, (PfxCodeKey){ ALICE, "app", other, "zen" }, &verdicts) == 0);
    assert_true(cached_cost(fixture, (PfxCodeKey){ ALICE, "app", same, "atom" }, &verdicts) == 0);

    assert_true(
        pfx_store_quarantine(fixture->store, &(PfxCodeKey){ BOB, "app", same, "zen" }, NULL));
    assert_true(cached_cost(fixture, key, &verdicts) == 0.5 && !verdicts.is_quarantined);
    assert_true(pfx_store_quarantine(fixture->store, &key, NULL));
    assert_true(cached_cost(fixture, key, &verdicts) == 0 && verdicts.is_quarantined);
}

#define WITH_STORE(test) cmocka_unit_test_setup_teardown(test, create, destroy)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_STORE(test_samples_add_up_over_any_period_after_reopening),
        WITH_STORE(test_burst_counts_add_up_within_and_across_windows),
        WITH_STORE(test_binaries_are_told_apart_by_content_and_kept_whole),
        WITH_STORE(test_one_name_is_a_different_program_for_each_user),
        WITH_STORE(test_old_windows_expire_with_their_binaries_but_a_stopped_program_stays),
        WITH_STORE(test_a_newer_or_damaged_database_is_refused_untouched),
        WITH_STORE(test_a_store_of_the_first_version_opens_whole),
        WITH_STORE(test_code_is_cached_by_user_content_and_cpu),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
