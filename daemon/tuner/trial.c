#include "daemon/tuner/trial.h"

#include "proto/layout.h"

#include <math.h>

/* We look after every round's worth of pairs, and each look is a chance to be fooled. So the bar,
 * in standard errors, starts high and falls to the last. Identical code passes in about 1% of
 * trials. */
enum { MIN_ROUNDS = 2, MAX_ROUNDS = 16 };
static const double FIRST_BAR = 4, LAST_BAR = 2.5, MIN_GAIN = 0.005;

enum { OLD, NEW, VERSIONS };
enum { PROGRESS = PFX_MAX_UNITS, MEASURES };

typedef struct {
    double cpu[VERSIONS];
    double counted[VERSIONS][MEASURES];
} Pair;

struct PfxTrial {
    GArray *pairs;
    unsigned rounds;
};

PfxTrial *pfx_trial_new(void) {
    return g_memdup2(&(PfxTrial){ g_array_new(FALSE, FALSE, sizeof(Pair)), 0 }, sizeof(PfxTrial));
}

void pfx_trial_free(PfxTrial *trial) {
    g_array_unref(trial->pairs);
    g_free(trial);
}

static void add_slice(Pair *pair, int version, const Pfx__Slice *slice) {
    pair->cpu[version] = (double)slice->cpu_ns;
    pair->counted[version][PROGRESS] = (double)slice->progress;
    for (size_t i = 0; i < MIN(slice->n_units, PFX_MAX_UNITS); i++)
        pair->counted[version][i] = (double)slice->units[i];
}

/* The cost of a call of each unit: the weights, none negative, that best predict the CPU time of a
 * slice. The fit does not know a slice's version, so it favours neither. */
static void fit_unit_costs(const GArray *pairs, double *weights) {
    enum { SWEEPS = 500 };
    double products[PFX_MAX_UNITS][PFX_MAX_UNITS] = { 0 }, with_cpu[PFX_MAX_UNITS] = { 0 };

    for (guint i = 0; i < pairs->len * VERSIONS; i++) {
        const Pair *pair = &g_array_index(pairs, Pair, i / VERSIONS);
        const double *calls = pair->counted[i % VERSIONS];

        for (int a = 0; a < PFX_MAX_UNITS; a++) {
            with_cpu[a] += calls[a] * pair->cpu[i % VERSIONS];
            for (int b = 0; b < PFX_MAX_UNITS; b++)
                products[a][b] += calls[a] * calls[b];
        }
    }
    for (int step = 0; step < SWEEPS * PFX_MAX_UNITS; step++) {
        int a = step % PFX_MAX_UNITS;
        double unexplained = with_cpu[a];

        for (int b = 0; b < PFX_MAX_UNITS; b++)
            unexplained -= products[a][b] * weights[b];
        if (products[a][a] > 0)
            weights[a] = MAX(0, weights[a] + unexplained / products[a][a]);
    }
}

/* The program's own marks, if it makes any. Otherwise the units. */
static void weigh_measures(const GArray *pairs, double *weights) {
    memset(weights, 0, MEASURES * sizeof *weights);
    for (guint i = 0; i < pairs->len * VERSIONS; i++)
        if (g_array_index(pairs, Pair, i / VERSIONS).counted[i % VERSIONS][PROGRESS] > 0)
            weights[PROGRESS] = 1;
    if (weights[PROGRESS] == 0)
        fit_unit_costs(pairs, weights);
}

static double work_of(const Pair *pair, int version, const double *weights) {
    double work = 0;

    for (int m = 0; m < MEASURES; m++)
        work += pair->counted[version][m] * weights[m];
    return work;
}

/* The logarithm of the ratio of total CPU time to total work, new over old. Its error comes from
 * the delta method over pairs, in which the workload's slow changes cancel. */
static bool estimate(const GArray *pairs, double *log_cost, double *error) {
    double weights[MEASURES], cpu[VERSIONS] = { 0 }, work[VERSIONS] = { 0 }, squares = 0;

    weigh_measures(pairs, weights);
    for (guint i = 0; i < pairs->len; i++)
        for (int version = OLD; version < VERSIONS; version++) {
            cpu[version] += g_array_index(pairs, Pair, i).cpu[version];
            work[version] += work_of(&g_array_index(pairs, Pair, i), version, weights);
        }
    if (cpu[OLD] * cpu[NEW] * work[OLD] * work[NEW] <= 0)
        return false;
    for (guint i = 0; i < pairs->len; i++) {
        const Pair *pair = &g_array_index(pairs, Pair, i);
        double influence = (pair->cpu[NEW] / cpu[NEW] - work_of(pair, NEW, weights) / work[NEW]) -
                           (pair->cpu[OLD] / cpu[OLD] - work_of(pair, OLD, weights) / work[OLD]);

        squares += influence * influence;
    }
    *log_cost = log(cpu[NEW] / work[NEW]) - log(cpu[OLD] / work[OLD]);
    *error = sqrt(squares * pairs->len / (pairs->len - 1));
    return true;
}

PfxVerdict pfx_trial_add(PfxTrial *trial, const Pfx__Outcome *round, double *cost,
                         double *cost_error) {
    size_t count = MIN(MIN(round->n_old_slices, round->n_new_slices), PFX_PAIRS_PER_ROUND);
    double log_cost, error;

    for (size_t i = 0; i < count; i++) {
        Pair pair = { 0 };

        add_slice(&pair, OLD, round->old_slices[i]);
        add_slice(&pair, NEW, round->new_slices[i]);
        g_array_append_val(trial->pairs, pair);
    }
    *cost = *cost_error = 0;
    if (trial->pairs->len / PFX_PAIRS_PER_ROUND == trial->rounds) /* It was cut short. */
        return PFX_UNDECIDED;
    bool is_last = ++trial->rounds >= MAX_ROUNDS;
    if (!estimate(trial->pairs, &log_cost, &error))
        return trial->rounds >= MIN_ROUNDS ? PFX_NO_WORK_SEEN : PFX_UNDECIDED;
    *cost = exp(log_cost);
    *cost_error = *cost * error;
    double bar = MIN(FIRST_BAR, LAST_BAR * sqrt((double)MAX_ROUNDS / trial->rounds));
    if (trial->rounds >= MIN_ROUNDS && log_cost < -MAX(bar * error, MIN_GAIN))
        return PFX_FASTER;
    bool is_hopeless = log_cost - LAST_BAR * error > -MIN_GAIN ||
                       (trial->rounds >= MAX_ROUNDS / 2 && log_cost >= 0);
    return is_last || is_hopeless ? PFX_NOT_FASTER : PFX_UNDECIDED;
}
