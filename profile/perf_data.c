/* The layouts are those of perf_event_open(2) and of perf.data-file-format.txt in Linux. */
#include "profile/perf_data.h"

#include <linux/perf_event.h>

enum { FEATURE_BUILD_ID = 2, FEATURE_DIRECTORY = 24, FEATURE_COMPRESSED = 27 };
enum { PIPE_HEADER_BYTES = 16, BUILD_ID_BYTES = 20, BUILD_ID_HAS_SIZE = 1 << 15 };

static const double NS_PER_CYCLE = 1.0 / 3; /* Only shares matter much, so any usual clock does. */

typedef struct {
    uint64_t offset, size;
} Section;

typedef struct {
    char magic[8];
    uint64_t size, event_size;
    Section events, data, unused;
    uint64_t features[4];
} Header;

/* Reading past the end yields zeros, and is remembered. */
typedef struct {
    const uint8_t *at;
    size_t left;
    bool is_overrun;
} Cursor;

typedef struct {
    uint64_t time, position;
} Record;

typedef struct {
    uint64_t start, size, offset;
    const PfxPerfFile *file;
} Mapping;

typedef struct {
    Cursor file;
    struct perf_event_attr event;
    GHashTable *ids_of_event; /* NULL if the file has no other event. */
    GHashTable *build_id_of_path, *files, *mappings_of_pid;
} Reader;

static Cursor take(Cursor *cursor, uint64_t size) {
    Cursor part = { cursor->at, MIN(size, cursor->left), size > cursor->left };

    cursor->at += part.left;
    cursor->left -= part.left;
    cursor->is_overrun |= part.is_overrun;
    return part;
}

static void read_bytes(Cursor *cursor, void *out, size_t size) {
    Cursor part = take(cursor, size);

    memcpy(memset(out, 0, size), part.at, part.left);
}

static uint64_t read_number(Cursor *cursor, size_t size) {
    uint64_t number = 0;

    read_bytes(cursor, &number, size);
    return number;
}

static uint64_t read_field(Cursor *cursor, const Reader *reader, uint64_t field) {
    return reader->event.sample_type & field ? read_number(cursor, 8) : 0;
}

static Cursor open_section(const Reader *reader, Section section) {
    Cursor rest = reader->file;

    take(&rest, section.offset);
    return take(&rest, section.size);
}

static Cursor read_record(Cursor *records, struct perf_event_header *header) {
    read_bytes(records, header, sizeof *header);
    return take(records, header->size - sizeof *header);
}

static char *read_build_id(Cursor *cursor, size_t size) {
    GString *text = g_string_new(NULL);

    for (size_t i = 0; i < MIN(size, BUILD_ID_BYTES); i++)
        g_string_append_printf(text, "%02x", (unsigned)read_number(cursor, 1));
    return g_string_free(text, FALSE);
}

static bool measures_time(const struct perf_event_attr *event) {
    if (event->type == PERF_TYPE_HARDWARE) /* A hybrid CPU's has its PMU in the upper half. */
        return (uint32_t)event->config == PERF_COUNT_HW_CPU_CYCLES;
    return event->type == PERF_TYPE_SOFTWARE &&
           (event->config == PERF_COUNT_SW_CPU_CLOCK || event->config == PERF_COUNT_SW_TASK_CLOCK);
}

static bool choose_event(Reader *reader, const Header *header, GError **error) {
    const uint64_t needed = PERF_SAMPLE_IP | PERF_SAMPLE_TID;
    Cursor events = open_section(reader, header->events);
    struct perf_event_attr *chosen = &reader->event;

    if (header->events.size > header->event_size)
        reader->ids_of_event = g_hash_table_new(NULL, NULL);
    while (events.left > 0 && header->event_size > sizeof(Section)) {
        Cursor attributes = take(&events, header->event_size - sizeof(Section));
        struct perf_event_attr event;
        Section id_section;

        read_bytes(&attributes, &event, sizeof event);
        read_bytes(&events, &id_section, sizeof id_section);
        if (!chosen->sample_type && measures_time(&event))
            *chosen = event;
        if (!reader->ids_of_event || !chosen->sample_type || event.type != chosen->type ||
            (uint32_t)event.config != (uint32_t)chosen->config)
            continue;
        for (Cursor ids = open_section(reader, id_section); ids.left > 0;)
            g_hash_table_add(reader->ids_of_event, GSIZE_TO_POINTER(read_number(&ids, 8)));
    }
    return ((chosen->sample_type & needed) == needed && chosen->sample_period > 0) ||
           pfx_fail(error, "it has no samples of cycles, cpu-clock or task-clock");
}

static bool has_feature(const Header *header, int feature) {
    return header->features[0] >> feature & 1;
}

/* A table of the features' sections follows the data. */
static void read_build_ids(Reader *reader, const Header *header) {
    int index = __builtin_popcountll(header->features[0] & ((1 << FEATURE_BUILD_ID) - 1));
    uint64_t table = header->data.offset + header->data.size;
    Cursor entry =
        open_section(reader, (Section){ table + index * sizeof(Section), sizeof(Section) });
    struct perf_event_header kind;
    Section section;

    read_bytes(&entry, &section, sizeof section);
    for (Cursor records = open_section(reader, section); records.left > 0;) {
        Cursor body = read_record(&records, &kind);

        take(&body, sizeof(pid_t));
        Cursor id = take(&body, BUILD_ID_BYTES);
        size_t size = read_number(&body, 4) & 0xff;
        g_hash_table_replace(
            reader->build_id_of_path, g_strndup((const char *)body.at, body.left),
            read_build_id(&id, kind.misc & BUILD_ID_HAS_SIZE ? size : BUILD_ID_BYTES));
    }
}

/* Other records end with some of a sample's fields. */
static uint64_t time_of(const Reader *reader, uint32_t type, Cursor body) {
    const uint64_t before = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID;
    const uint64_t last = PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |
                          PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
    uint64_t fields = reader->event.sample_type;

    if (!reader->event.sample_id_all)
        return 0;
    take(&body, type == PERF_RECORD_SAMPLE
                    ? sizeof(uint64_t) * __builtin_popcountll(fields & before)
                    : body.left - sizeof(uint64_t) * __builtin_popcountll(fields & last));
    return read_field(&body, reader, PERF_SAMPLE_TIME);
}

static GArray *mappings_of(const Reader *reader, uint32_t pid) {
    GArray *mappings = g_hash_table_lookup(reader->mappings_of_pid, GUINT_TO_POINTER(pid));

    if (!mappings)
        g_hash_table_insert(reader->mappings_of_pid, GUINT_TO_POINTER(pid),
                            mappings = g_array_new(FALSE, FALSE, sizeof(Mapping)));
    return mappings;
}

static void free_file(void *data) {
    PfxPerfFile *file = data;

    g_free(file->path);
    g_free(file->build_id);
    g_free(file);
}

/* Older mappings keep the parts that stick out. The one that starts last below an address has it.
 */
static void insert_mapping(GArray *mappings, Mapping added) {
    uint64_t end = added.start + added.size;
    const Mapping *last = pfx_range_at(mappings, end);
    Mapping tail = last ? (Mapping){ end, last->start + last->size - end,
                                     last->offset + (end - last->start), last->file }
                        : (Mapping){ 0 };
    size_t from = pfx_count_below(mappings->data, mappings->len, sizeof added, added.start);
    size_t to = pfx_count_below(mappings->data, mappings->len, sizeof added, end + 1);

    g_array_remove_range(mappings, from, MAX(to, from) - from);
    g_array_insert_vals(mappings, from, (Mapping[]){ added, tail }, last ? 2 : 1);
}

static void read_mapping(Reader *reader, const struct perf_event_header *header, Cursor body) {
    GArray *mappings = mappings_of(reader, read_number(&body, 8));
    g_autofree char *id = NULL;
    Mapping mapping;

    read_bytes(&body, &mapping, offsetof(Mapping, file));
    if (header->type == PERF_RECORD_MMAP2) {
        Cursor identity = take(&body, 32);
        size_t size = read_number(&identity, 4) & 0xff;

        id = header->misc & PERF_RECORD_MISC_MMAP_BUILD_ID ? read_build_id(&identity, size) : NULL;
    }
    g_autofree char *path = g_strndup((const char *)body.at, body.left);
    const char *listed = g_hash_table_lookup(reader->build_id_of_path, path);
    id = id ? id : g_strdup(listed ? listed : "");
    g_autofree char *key = g_strconcat(id, " ", path, NULL);

    if (!g_hash_table_contains(reader->files, key))
        g_hash_table_insert(
            reader->files, g_strdup(key),
            g_memdup2(&(PfxPerfFile){ g_steal_pointer(&path), g_steal_pointer(&id) },
                      sizeof(PfxPerfFile)));
    mapping.file = g_hash_table_lookup(reader->files, key);
    insert_mapping(mappings, mapping);
}

static void read_fork(const Reader *reader, Cursor body) {
    uint32_t pid = read_number(&body, 4), parent = read_number(&body, 4);

    if (pid != parent)
        g_hash_table_replace(reader->mappings_of_pid, GUINT_TO_POINTER(pid),
                             g_array_copy(mappings_of(reader, parent)));
}

/* Returns false for a sample of another event. */
static bool read_sample(const Reader *reader, Cursor body, PfxPerfSample *sample) {
    const struct perf_event_attr *event = &reader->event;
    uint64_t id = read_field(&body, reader, PERF_SAMPLE_IDENTIFIER),
             address = read_number(&body, 8);
    const Mapping *mapping = pfx_range_at(mappings_of(reader, read_number(&body, 8)), address);

    read_field(&body, reader, PERF_SAMPLE_TIME);
    read_field(&body, reader, PERF_SAMPLE_ADDR);
    id |= read_field(&body, reader, PERF_SAMPLE_ID);
    read_field(&body, reader, PERF_SAMPLE_STREAM_ID);
    read_field(&body, reader, PERF_SAMPLE_CPU);
    double period = (double)read_field(&body, reader, PERF_SAMPLE_PERIOD);
    double ns_per_count = event->type == PERF_TYPE_HARDWARE ? NS_PER_CYCLE : 1;

    *sample = (PfxPerfSample){ mapping ? mapping->file : NULL,
                               mapping ? mapping->offset + (address - mapping->start) : 0,
                               period > 0    ? period * ns_per_count
                               : event->freq ? 1e9 / (double)event->sample_freq
                                             : (double)event->sample_period * ns_per_count };
    return !reader->ids_of_event ||
           g_hash_table_contains(reader->ids_of_event, GSIZE_TO_POINTER(id));
}

static void clear_reader(Reader *reader) {
    g_clear_pointer(&reader->ids_of_event, g_hash_table_unref);
    g_hash_table_unref(reader->build_id_of_path);
    g_hash_table_unref(reader->files);
    g_hash_table_unref(reader->mappings_of_pid);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reader, clear_reader)

static bool read_header(const Reader *reader, Header *header, GError **error) {
    Cursor start = reader->file;

    read_bytes(&start, header, sizeof *header);
    if (memcmp(header->magic, "PERFILE2", sizeof header->magic) != 0)
        return pfx_fail(error, "it is not a perf.data file from a little-endian machine");
    if (header->size == PIPE_HEADER_BYTES)
        return pfx_fail(error, "perf wrote it to a pipe; record again with -o FILE");
    if (has_feature(header, FEATURE_COMPRESSED) || has_feature(header, FEATURE_DIRECTORY))
        return pfx_fail(error, "perf wrote it with -z or --threads; record again without");
    if (header->data.size == 0 || open_section(reader, header->data).is_overrun)
        return pfx_fail(error, "it is cut short, or perf record has not finished it");
    return true;
}

bool pfx_perf_data_read(const uint8_t *bytes, size_t size, PfxPerfVisitor *visit, void *data,
                        uint64_t *lost, GError **error) {
    g_auto(Reader) reader = {
        { bytes, size, false },
        .build_id_of_path = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_file),
        .mappings_of_pid = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref),
    };
    g_autoptr(GArray) in_order = g_array_new(FALSE, FALSE, sizeof(Record));
    struct perf_event_header kind;
    PfxPerfSample sample;
    Header header;

    if (!read_header(&reader, &header, error) || !choose_event(&reader, &header, error))
        return false;
    if (has_feature(&header, FEATURE_BUILD_ID))
        read_build_ids(&reader, &header);

    /* Each CPU's records come in a run of their own. The sort is stable. */
    for (Cursor records = open_section(&reader, header.data); records.left > 0;) {
        uint64_t position = records.at - bytes;
        Cursor body = read_record(&records, &kind);

        if (records.is_overrun)
            return pfx_fail(error, "its record at byte %" G_GUINT64_FORMAT " is damaged", position);
        if (kind.type < PERF_RECORD_MAX)
            g_array_append_vals(in_order, &(Record){ time_of(&reader, kind.type, body), position },
                                1);
    }
    g_array_sort(in_order, pfx_compare_u64);

    for (guint i = 0; i < in_order->len; i++) {
        Cursor record =
            open_section(&reader, (Section){ g_array_index(in_order, Record, i).position, size });
        Cursor body = read_record(&record, &kind);
        bool is_user = (kind.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;

        if ((kind.type == PERF_RECORD_MMAP || kind.type == PERF_RECORD_MMAP2) && is_user)
            read_mapping(&reader, &kind, body);
        else if (kind.type == PERF_RECORD_FORK)
            read_fork(&reader, body);
        else if (kind.type == PERF_RECORD_COMM && kind.misc & PERF_RECORD_MISC_COMM_EXEC)
            g_array_set_size(mappings_of(&reader, read_number(&body, 4)), 0);
        else if (kind.type == PERF_RECORD_LOST && take(&body, sizeof(uint64_t)).left > 0)
            *lost += (uint32_t)read_number(&body, 8);
        else if (kind.type == PERF_RECORD_SAMPLE && is_user && read_sample(&reader, body, &sample))
            visit(&sample, data);
    }
    return true;
}
