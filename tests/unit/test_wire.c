#include "common/common.h"
#include "tests/unit/test.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static int ends[2];

static int connect_ends(void **state) {
    return socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends);
}

static int close_ends(void **state) {
    close(ends[0]);
    return close(ends[1]);
}

static int receive(size_t max_size, Pfx__Reply **reply, PfxFds *fds) {
    return pfx_wire_receive(ends[1], &pfx__reply__descriptor, max_size, (ProtobufCMessage **)reply,
                            fds);
}

static int send_file_of(const uint8_t *bytes, size_t size, const PfxFds *fds) {
    Pfx__Reply reply = PFX__REPLY__INIT;

    reply.file = (ProtobufCBinaryData){ size, (uint8_t *)bytes };
    return pfx_wire_send(ends[0], &reply.base, fds);
}

static void test_messages_of_every_size_arrive_with_their_descriptors(void **state) {
    static const size_t sizes[] = { 0, 1, 16380, 16381, 16382, 16384, 3 << 20 };

    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        g_autofree uint8_t *bytes = memset(g_malloc(sizes[i] + 1), (int)i + 1, sizes[i]);
        g_auto(PfxFds) sent = { 1, { pfx_memfd_sealed("test", "abc", 3) } };
        g_auto(PfxFds) received = { 0 };
        Pfx__Reply *reply;
        char text[4] = "";

        assert_int_equal(send_file_of(bytes, sizes[i], &sent), 0);
        assert_int_equal(receive(SIZE_MAX, &reply, &received), 0);
        assert_int_equal(reply->file.len, sizes[i]);
        assert_true(sizes[i] == 0 || memcmp(reply->file.data, bytes, sizes[i]) == 0);
        assert_int_equal(received.count, 1);
        assert_int_equal(pread(received.fds[0], text, 3, 0), 3);
        assert_string_equal(text, "abc");
        pfx_message_free(reply);
    }
}

static void test_a_message_over_the_limit_is_refused(void **state) {
    g_autofree uint8_t *bytes = g_malloc0(1 << 20);
    Pfx__Reply *reply;

    assert_int_equal(send_file_of(bytes, 1 << 20, NULL), 0);
    assert_int_equal(receive(1 << 19, &reply, NULL), -EMSGSIZE);
}

static void test_random_packets_are_refused_or_well_formed(void **state) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    int refused = 0;

    for (int i = 0; i < 2000; i++) {
        uint8_t packet[32];
        size_t size = g_rand_int_range(random, 1, sizeof packet);
        Pfx__Reply *reply = NULL;

        for (size_t j = 0; j < size; j++)
            packet[j] = g_rand_int(random);
        packet[0] = "PF?"[i % 3];
        assert_int_equal(send(ends[0], packet, size, 0), size);
        int result = receive(SIZE_MAX, &reply, NULL);
        assert_true(result == -EBADMSG || (result == 0 && packet[0] == 'P'));
        refused += result != 0;
        pfx_message_free(reply);
    }
    assert_true(refused > 1500);
}

static void test_a_peer_that_has_gone_gives_an_error_and_no_signal(void **state) {
    Pfx__Reply *reply;

    shutdown(ends[0], SHUT_RDWR);
    assert_int_equal(send_file_of(NULL, 0, NULL), -EPIPE);
    assert_int_equal(receive(SIZE_MAX, &reply, NULL), -ECONNRESET);
}

static void test_a_peer_that_does_not_read_never_blocks_the_sender(void **state) {
    int result = 0;

    while (result == 0)
        result = send_file_of((const uint8_t *)"x", 1, NULL);
    assert_int_equal(result, -EAGAIN);
}

static void test_only_sealed_memory_counts_as_sealed(void **state) {
    g_auto(PfxFd) sealed = pfx_memfd_sealed("test", "abc", 3);
    g_auto(PfxFd) unsealed = memfd_create("test", MFD_ALLOW_SEALING);

    assert_true(pfx_memfd_is_sealed(sealed));
    assert_int_equal(write(sealed, "x", 1), -1);
    assert_false(pfx_memfd_is_sealed(unsealed));
}

#define WITH_ENDS(test) cmocka_unit_test_setup_teardown(test, connect_ends, close_ends)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_ENDS(test_messages_of_every_size_arrive_with_their_descriptors),
        WITH_ENDS(test_a_message_over_the_limit_is_refused),
        WITH_ENDS(test_random_packets_are_refused_or_well_formed),
        WITH_ENDS(test_a_peer_that_has_gone_gives_an_error_and_no_signal),
        WITH_ENDS(test_a_peer_that_does_not_read_never_blocks_the_sender),
        cmocka_unit_test(test_only_sealed_memory_counts_as_sealed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
