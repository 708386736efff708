#include "binary/inline_stacks.h"

#include <dwarf.h>

enum { MAX_FUNCTION_BYTES = 64 << 20, MAX_NESTING = 512 };
enum { AT_DISCRIMINATOR = 0x2136 }; /* DW_AT_GNU_discriminator, which elfutils 0.188 lacks. */

typedef struct {
    uint32_t parent;
    PfxFrame frame; /* The function, at the place in the parent that called it. */
} Scope;

typedef struct {
    const uint64_t *addresses;
    size_t address_count;
    PfxCodeVisitor *visit;
    void *data;

    Dwarf_Die unit;
    uint64_t start, end; /* The piece of a function under study. */
    uint32_t *scope_of;  /* For each of its bytes. */
    GArray *scopes;
    GArray *frames;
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

static void each_die_in_binary(PfxBinary *binary, Dwarf_Die *unit, int tag, DieVisitor *visit,
                               void *data) {
    Dwarf *dwarf = pfx_binary_dwarf(binary);

    for (Dwarf_CU *at = NULL;
         dwarf && dwarf_get_units(dwarf, at, &at, NULL, NULL, unit, NULL) == 0;)
        each_die(unit, tag, visit, data, 0);
}

static PfxFrame frame_of(Dwarf_Die *die) {
    Dwarf_Attribute attribute;
    Dwarf_Die origin = *die, unit;

    dwarf_formref_die(dwarf_attr(die, DW_AT_abstract_origin, &attribute), &origin);
    const char *unit_name = dwarf_diename(dwarf_diecu(&origin, &unit, NULL, NULL));
    return (PfxFrame){ function_name(die), unit_name ? unit_name : "", number(die, DW_AT_call_line),
                       number(die, DW_AT_call_column), number(die, AT_DISCRIMINATOR) };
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

static void walk_function(Dwarf_Die *die, void *data) {
    Walk *walk = data;
    Dwarf_Addr base;

    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &walk->start, &walk->end)) > 0;) {
        size_t next =
            pfx_count_below(walk->addresses, walk->address_count, sizeof(uint64_t), walk->start);

        /* Linkers give the functions that they drop address 0. */
        if (walk->start == 0 || next == walk->address_count || walk->addresses[next] >= walk->end ||
            walk->end - walk->start > MAX_FUNCTION_BYTES)
            continue;
        g_autofree uint32_t *scope_of = g_new0(uint32_t, walk->end - walk->start);
        Scope outermost = { 0, frame_of(die) };

        walk->scope_of = scope_of;
        g_array_set_size(walk->scopes, 0);
        g_array_append_val(walk->scopes, outermost);
        each_die(die, DW_TAG_inlined_subroutine, add_scope, walk, 0);
        visit_rows(walk);
    }
}

void pfx_walk_code(PfxBinary *binary, const uint64_t *addresses, size_t count,
                   PfxCodeVisitor *visit, void *data) {
    g_autoptr(GArray) scopes = g_array_new(FALSE, FALSE, sizeof(Scope));
    g_autoptr(GArray) frames = g_array_new(FALSE, FALSE, sizeof(PfxFrame));
    Walk walk = { addresses, count, visit, data, .scopes = scopes, .frames = frames };

    each_die_in_binary(binary, &walk.unit, DW_TAG_subprogram, walk_function, &walk);
}

static void add_name(Dwarf_Die *die, void *names) {
    g_hash_table_add(names, (char *)function_name(die));
}

GHashTable *pfx_inlined_functions(PfxBinary *binary) {
    GHashTable *names = g_hash_table_new(g_str_hash, g_str_equal);

    each_die_in_binary(binary, &(Dwarf_Die){ 0 }, DW_TAG_inlined_subroutine, add_name, names);
    return names;
}
