/* Runs on each tick of a perf event and counts the user stack. It reads no kernel structure, so
 * it needs no kernel BTF. */
#include "daemon/sampler/program.h"

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, PfxBpfStack);
    __type(value, __u64);
} stacks SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u64);
} losses SEC(".maps");

SEC("perf_event")
int count_stack(void *event) {
    __u32 first = 0;
    __u64 none = 0, *count = 0;
    __u64 *lost = bpf_map_lookup_elem(&losses, &first);
    PfxBpfStack stack;

    if (!lost)
        return 0;
    long size = bpf_get_stack(event, stack.addresses, sizeof stack.addresses, BPF_F_USER_STACK);
    stack.pid = bpf_get_current_pid_tgid() >> 32;
    stack.depth = (__u64)size / sizeof(__u64);
    if (size > 0 && !(count = bpf_map_lookup_elem(&stacks, &stack))) {
        bpf_map_update_elem(&stacks, &stack, &none, BPF_NOEXIST);
        count = bpf_map_lookup_elem(&stacks, &stack);
    }
    __sync_fetch_and_add(count ? count : lost, 1);
    return 0;
}
