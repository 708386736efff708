#include "jit/records.h"

#include "binary/inline_stacks.h"

static bool has_section(PfxBinary *binary, const char *name) {
    return pfx_binary_section(binary, name, &(size_t){ 0 }, &(uint64_t){ 0 });
}

bool pfx_has_records(PfxBinary *binary) {
    return has_section(binary, PFX_BLOCK_SECTION);
}

bool pfx_check_profilable(PfxBinary *binary, GError **error) {
    if (!pfx_has_records(binary))
        return pfx_fail(error,
                        "it holds no IR; build it with clang-%d -O2 $(profixctl flags --cflags)",
                        PFX_LLVM_MAJOR);
    if (!pfx_binary_dwarf(binary))
        return pfx_fail(error, "it has no line tables; do not build it with -g0, and if you strip "
                               "it, install its debug file");
    if (pfx_has_split_dwarf_4(binary))
        return pfx_fail(error, "its DWARF is split and of version 4; build it with -gdwarf-5");
    return has_section(binary, PFX_RECORD_SECTION) ||
           pfx_fail(error, "its IR was stripped; keep section " PFX_RECORD_SECTION
                           " in it or in its debug file");
}

static guint hash_key(const void *key) {
    return ((const PfxRecordKey *)key)->words[0];
}

static gboolean keys_are_equal(const void *left, const void *right) {
    return memcmp(left, right, sizeof(PfxRecordKey)) == 0;
}

static bool index_headers(PfxBinary *binary, GHashTable *header_by_key, GError **error) {
    size_t size;
    const char *section = pfx_binary_section(binary, PFX_RECORD_SECTION, &size, &(uint64_t){ 0 });

    for (size_t at = 0; at + sizeof(PfxRecordHeader) <= size;) {
        const PfxRecordHeader *header = (const PfxRecordHeader *)(section + at);
        size_t length = sizeof *header + header->compressed_size;

        if (header->magic == PFX_RECORD_MAGIC &&
            (header->version != PFX_RECORD_VERSION || header->llvm_major != PFX_LLVM_MAJOR))
            return pfx_fail(error, "its IR is format %u from LLVM %u; this Profix reads %d from %d",
                            header->version, header->llvm_major, PFX_RECORD_VERSION,
                            PFX_LLVM_MAJOR);
        if (header->magic != PFX_RECORD_MAGIC || length > size - at)
            return pfx_fail(error, "its embedded IR is damaged");
        g_hash_table_insert(header_by_key, (void *)&header->key, (void *)header);
        at += (length + 3) & ~(size_t)3;
    }
    return true;
}

static void free_record(void *data) {
    PfxRecord *record = data;

    g_array_unref(record->slots);
    g_free(record);
}

static PfxRecord *record_of_root(GPtrArray *records, GHashTable *record_by_root, uint64_t root) {
    PfxRecord *record = g_hash_table_lookup(record_by_root, GSIZE_TO_POINTER(root));

    if (!record) {
        record = g_new0(PfxRecord, 1);
        record->slots = g_array_new(FALSE, FALSE, sizeof(PfxLinkedSlot));
        g_hash_table_insert(record_by_root, GSIZE_TO_POINTER(root), record);
        g_ptr_array_add(records, record);
    }
    return record;
}

static void add_slots(PfxRecord *record, const PfxSlot *slots, size_t count, uint64_t block) {
    for (size_t i = 0; i < count; i++) {
        PfxLinkedSlot slot = { slots[i].symbol_and_kind >> PFX_SLOT_KIND_BITS,
                               slots[i].symbol_and_kind % (1 << PFX_SLOT_KIND_BITS),
                               block + slots[i].offset };

        if (slot.kind != PFX_SLOT_BLOCK)
            g_array_append_val(record->slots, slot);
    }
}

static bool read_blocks(PfxBinary *binary, GHashTable *header_by_key, GPtrArray *records,
                        GError **error) {
    g_autoptr(GHashTable) record_by_root = g_hash_table_new(NULL, NULL);
    uint64_t address;
    size_t size;
    const char *section = pfx_binary_section(binary, PFX_BLOCK_SECTION, &size, &address);

    for (size_t at = 0; at + sizeof(PfxBlockHeader) <= size;) {
        const PfxBlockHeader *block = (const PfxBlockHeader *)(section + at);
        size_t before_slots = sizeof *block + (block->root == 0 ? sizeof(PfxRecordKey) : 0);
        size_t length = before_slots + block->slots * sizeof(PfxSlot);

        if (length > size - at)
            return pfx_fail(error, "its embedded symbol table is damaged");
        PfxRecord *record = record_of_root(records, record_by_root, address + at + block->root);
        const PfxRecordHeader *header =
            block->root == 0 ? g_hash_table_lookup(header_by_key, block + 1) : NULL;

        if (header) {
            record->compressed = header + 1;
            record->compressed_size = header->compressed_size;
        }
        add_slots(record, (const PfxSlot *)(section + at + before_slots), block->slots,
                  address + at);
        at += length;
    }
    return true;
}

GPtrArray *pfx_read_records(PfxBinary *binary, GError **error) {
    g_autoptr(GHashTable) header_by_key = g_hash_table_new(hash_key, keys_are_equal);
    g_autoptr(GPtrArray) records = g_ptr_array_new_with_free_func(free_record);

    if (!pfx_check_profilable(binary, error) || !index_headers(binary, header_by_key, error) ||
        !read_blocks(binary, header_by_key, records, error))
        return NULL;
    /* An object that was stripped before the link counts as built without the plugin. */
    for (guint i = records->len; i-- > 0;)
        if (!((const PfxRecord *)records->pdata[i])->compressed)
            g_ptr_array_remove_index(records, i);
    return g_steal_pointer(&records);
}
