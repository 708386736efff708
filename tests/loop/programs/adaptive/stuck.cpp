/* Exceptions are caught in the stuck loop, and the last one leaves through it. */
#include "stuck.h"

#include <stdexcept>
#include <vector>

namespace {

struct Guard {
    uint64_t &hash;
    explicit Guard(uint64_t &target) : hash(target) {
        hash++;
    }
    ~Guard() {
        hash = mix(hash, 99);
    }
};

__attribute__((noinline)) void check(uint64_t hash) {
    if (hash % 4096 == 0)
        throw std::range_error("unlucky");
}

__attribute__((noinline)) void serve(uint64_t &hash) {
    Guard outer{ hash };
    std::vector<uint64_t> recent(rounds);

    for (;;) {
        Guard inner{ hash };

        if (!keep_going())
            throw recent[0];
        CHURN(hash);
        try {
            check(hash >> 20);
        } catch (const std::range_error &) {
            recent[0] += hash;
        }
    }
}

uint64_t exceptions() {
    uint64_t hash = 1;

    try {
        serve(hash);
    } catch (uint64_t recent) {
        return mix(hash, recent);
    }
    return 0;
}

struct Lingering {
    uint64_t &hash;
    __attribute__((always_inline)) ~Lingering() {
        while (keep_going())
            CHURN(hash);
    }
};

__attribute__((noinline)) void throw_a_number() {
    if (rounds)
        throw 1;
}

uint64_t unwinding() {
    uint64_t hash = 1;

    try {
        Lingering lingering{ hash };
        throw_a_number();
    } catch (int) {
        return hash;
    } catch (char) {
        return 2;
    } catch (...) {
        return 3;
    }
    return 0;
}

} // namespace

int main(int argc, char **argv) {
    static const Scenario scenarios[] = { { "exceptions", exceptions },
                                          { "unwinding", unwinding } };

    return run_scenario(scenarios, argc, argv);
}
