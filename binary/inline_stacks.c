#include "binary/inline_stacks.h"

#include "binary/names.h"

#include <dwarf.h>

enum { MAX_FUNCTION_BYTES = 64 << 20, MAX_NESTING = 512 };
enum { AT_DISCRIMINATOR = 0x2136 }; /* DW_AT_GNU_discriminator, which elfutils 0.188 lacks. */

typedef struct {
    uint32_t parent;
    PfxFrame frame; /* The function, at the place in the parent that called it. */
} Scope;

typedef struct {
    const PfxBinary *binary;
    const uint64_t *addresses;
    size_t address_count;
    PfxCodeVisitor *visit;
    void *data;

    Dwarf_Die unit;
    uint64_t start, end; /* The piece of a function under study. */
    uint32_t *scope_of;  /* For each of its bytes. */
    GArray *scopes;
    GArray *frames;
    GHashTable *walked; /* The starts of the pieces so far. */
} Walk;

typedef void DieVisitor(Dwarf_Die *die, void *data);

static const char *function_name(Dwarf_Die *die) {
    Dwarf_Attribute attribute;
    const char *name = dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &attribute));

    if (!name)
        name = dwarf_diename(die);
    return name ? name : "";
}

static unsigned number(Dwarf_Die *die, unsigned name) {
    Dwarf_Attribute attribute;
    Dwarf_Word value = 0;

    dwarf_formudata(dwarf_attr(die, name, &attribute), &value);
    return value;
}

/* Visits the entries tagged @tag below @parent, passing through scopes that can hold code. */
static void each_die(Dwarf_Die *parent, int tag, DieVisitor *visit, void *data, int nesting) {
    Dwarf_Die die;

    if (nesting > MAX_NESTING || dwarf_child(parent, &die) != 0)
        return;
    do {
        int found = dwarf_tag(&die);

        if (found == tag)
            visit(&die, data);
        if (found == DW_TAG_namespace ||
            (tag == DW_TAG_inlined_subroutine &&
             (found == tag || found == DW_TAG_subprogram || found == DW_TAG_lexical_block)))
            each_die(&die, tag, visit, data, nesting + 1);
    } while (dwarf_siblingof(&die, &die) == 0);
}

static bool next_unit(PfxBinary *binary, Dwarf_CU **at, Dwarf_Die *unit) {
    Dwarf *dwarf = pfx_binary_dwarf(binary);

    return dwarf && dwarf_get_units(dwarf, *at, at, NULL, NULL, unit, NULL) == 0;
}

/* With split DWARF, only the line table names the file that was compiled. */
static const char *name_of_unit(Dwarf_Die *unit) {
    const char *path = dwarf_diename(unit);
    Dwarf_Files *files;

    if (!path && dwarf_getsrcfiles(unit, &files, NULL) == 0)
        path = dwarf_filesrc(files, 0, NULL, NULL);
    return path ? basename(path) : "";
}

static PfxFrame frame_of(Dwarf_Die *die) {
    Dwarf_Attribute attribute;
    Dwarf_Die origin = *die, unit;

    dwarf_formref_die(dwarf_attr(die, DW_AT_abstract_origin, &attribute), &origin);
    return (PfxFrame){ function_name(die),
                       dwarf_diecu(&origin, &unit, NULL, NULL) ? name_of_unit(&unit) : "",
                       number(die, DW_AT_call_line), number(die, DW_AT_call_column),
                       number(die, AT_DISCRIMINATOR) };
}

/* Parents come before their children, so a byte's scope so far is the new scope's parent. */
static void add_scope(Dwarf_Die *die, void *data) {
    Walk *walk = data;
    uint32_t scope = 0;
    Dwarf_Addr base, start, end;

    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;) {
        if (start < walk->start || end > walk->end || start >= end)
            continue;
        if (!scope) {
            Scope added = { walk->scope_of[start - walk->start], frame_of(die) };

            scope = walk->scopes->len;
            g_array_append_val(walk->scopes, added);
        }
        for (uint64_t byte = start; byte < end; byte++)
            walk->scope_of[byte - walk->start] = scope;
    }
}

static uint64_t row_address(Dwarf_Lines *rows, size_t index) {
    Dwarf_Addr address = 0;

    dwarf_lineaddr(dwarf_onesrcline(rows, index), &address);
    return address;
}

static void visit_row(Walk *walk, Dwarf_Line *row, uint64_t address, uint64_t size) {
    int line = 0, column = 0;
    unsigned discriminator = 0;

    dwarf_lineno(row, &line);
    dwarf_linecol(row, &column);
    dwarf_linediscriminator(row, &discriminator);
    PfxFrame place = { .line = line, .column = column, .discriminator = discriminator };

    g_array_set_size(walk->frames, 0);
    for (uint32_t index = walk->scope_of[address - walk->start];;) {
        const Scope *scope = &g_array_index(walk->scopes, Scope, index);

        place.function = scope->frame.function;
        place.unit = scope->frame.unit;
        g_array_append_val(walk->frames, place);
        if (index == 0)
            break;
        place = scope->frame;
        index = scope->parent;
    }
    walk->visit(&(PfxCodeRun){ address, size, address == walk->start,
                               (const PfxFrame *)walk->frames->data, walk->frames->len },
                walk->data);
}

static void visit_rows(Walk *walk) {
    Dwarf_Lines *rows;
    size_t count, first = 0;

    if (dwarf_getsrclines(&walk->unit, &rows, &count) != 0)
        return;
    for (size_t high = count; first < high;) {
        size_t middle = (first + high) / 2;

        if (row_address(rows, middle) < walk->start)
            first = middle + 1;
        else
            high = middle;
    }
    for (size_t i = first; i + 1 < count && row_address(rows, i) < walk->end; i++) {
        uint64_t address = row_address(rows, i), end = MIN(row_address(rows, i + 1), walk->end);

        if (end > address && address >= walk->start)
            visit_row(walk, dwarf_onesrcline(rows, i), address, end - address);
    }
}

static size_t first_address_from(const Walk *walk, uint64_t start) {
    return pfx_count_below(walk->addresses, walk->address_count, sizeof(uint64_t), start);
}

/* @die is NULL for a function into which nothing was inlined. */
static void walk_piece(Walk *walk, Dwarf_Die *die, PfxFrame frame) {
    if (walk->end - walk->start > MAX_FUNCTION_BYTES)
        return;
    g_autofree uint32_t *scope_of = g_new0(uint32_t, walk->end - walk->start);

    g_hash_table_add(walk->walked, GSIZE_TO_POINTER(walk->start));
    walk->scope_of = scope_of;
    g_array_set_size(walk->scopes, 0);
    g_array_append_vals(walk->scopes, &(Scope){ 0, frame }, 1);
    if (die)
        each_die(die, DW_TAG_inlined_subroutine, add_scope, walk, 0);
    visit_rows(walk);
}

static void walk_function(Dwarf_Die *die, void *data) {
    Walk *walk = data;
    Dwarf_Addr base;

    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &walk->start, &walk->end)) > 0;) {
        size_t next = first_address_from(walk, walk->start);

        /* Linkers give the functions that they drop address 0. */
        if (walk->start != 0 && next < walk->address_count && walk->addresses[next] < walk->end)
            walk_piece(walk, die, frame_of(die));
    }
}

/* The binary's part of split DWARF describes only the functions that have inlined others. */
static void walk_undescribed(Walk *walk) {
    Dwarf_Addr base, start, end;

    for (ptrdiff_t at = 0; (at = dwarf_ranges(&walk->unit, at, &base, &start, &end)) > 0;)
        for (size_t i = first_address_from(walk, start);
             start != 0 && i < walk->address_count && walk->addresses[i] < end; i++) {
            const PfxElfSymbol *symbol = pfx_binary_function_at(
                walk->binary, pfx_binary_offset(walk->binary, walk->addresses[i]));

            if (!symbol)
                continue;
            walk->start = pfx_binary_address(walk->binary, symbol->offset);
            walk->end = walk->start + symbol->size;
            if (g_hash_table_contains(walk->walked, GSIZE_TO_POINTER(walk->start)))
                continue;
            g_autofree char *stem = g_strndup(symbol->name, pfx_stem_length(symbol->name));
            walk_piece(
                walk, NULL,
                (PfxFrame){ .function = g_intern_string(stem), .unit = name_of_unit(&walk->unit) });
        }
}

void pfx_walk_code(PfxBinary *binary, const uint64_t *addresses, size_t count,
                   PfxCodeVisitor *visit, void *data) {
    g_autoptr(GArray) scopes = g_array_new(FALSE, FALSE, sizeof(Scope));
    g_autoptr(GArray) frames = g_array_new(FALSE, FALSE, sizeof(PfxFrame));
    g_autoptr(GHashTable) walked = g_hash_table_new(NULL, NULL);
    Walk walk = { binary,           addresses,        count,           visit, data,
                  .scopes = scopes, .frames = frames, .walked = walked };

    for (Dwarf_CU *at = NULL; next_unit(binary, &at, &walk.unit);) {
        each_die(&walk.unit, DW_TAG_subprogram, walk_function, &walk, 0);
        if (!dwarf_diename(&walk.unit))
            walk_undescribed(&walk);
    }
}

static void add_name(Dwarf_Die *die, void *names) {
    g_hash_table_add(names, (char *)function_name(die));
}

GHashTable *pfx_inlined_functions(PfxBinary *binary) {
    GHashTable *names = g_hash_table_new(g_str_hash, g_str_equal);
    Dwarf_Die unit;

    for (Dwarf_CU *at = NULL; next_unit(binary, &at, &unit);)
        each_die(&unit, DW_TAG_inlined_subroutine, add_name, names, 0);
    return names;
}

/* libdw takes such a unit in the binary for the other half, and finds no lines for it. */
bool pfx_has_split_dwarf_4(PfxBinary *binary) {
    Dwarf_Die unit;
    uint8_t type = 0;

    for (Dwarf_CU *at = NULL; type != DW_UT_split_compile && next_unit(binary, &at, &unit);)
        dwarf_cu_info(at, NULL, &type, NULL, NULL, NULL, NULL, NULL);
    return type == DW_UT_split_compile;
}
