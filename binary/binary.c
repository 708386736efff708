#include "binary/binary.h"

#include <elfutils/libdwelf.h>
#include <elfutils/libdwfl.h>
#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#include <unistd.h>
#include <zlib.h>

typedef struct {
    uint64_t offset, size, address;
    const char *name;
    Elf_Scn *contents;
} CodeSection;

struct PfxBinary {
    Dwfl *session;
    Dwfl_Module *module;
    Elf *elf, *debug_elf;
    Dwarf *debug_dwarf;
    GArray *code;
    GArray *functions;
};

static int find_no_debug_file(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                              const char *file, const char *link, GElf_Word crc, char **found) {
    return -1;
}

static const char *section_name(Elf *elf, const GElf_Shdr *header) {
    size_t names;
    const char *name =
        elf_getshdrstrndx(elf, &names) == 0 ? elf_strptr(elf, names, header->sh_name) : NULL;

    return name ? name : "";
}

static Elf_Scn *find_section(Elf *elf, const char *name, GElf_Shdr *header) {
    for (Elf_Scn *section = NULL; elf && (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, header) && header->sh_type != SHT_NOBITS &&
            g_str_equal(section_name(elf, header), name))
            return section;
    return NULL;
}

static const CodeSection *code_at_address(const PfxBinary *binary, uint64_t address) {
    for (guint i = 0; i < binary->code->len; i++) {
        const CodeSection *section = &g_array_index(binary->code, CodeSection, i);

        if (address - section->address < section->size)
            return section;
    }
    return NULL;
}

static void read_functions(PfxBinary *binary, Elf *elf, Elf_Scn *table, const GElf_Shdr *header) {
    Elf_Data *data = elf_getdata(table, NULL);
    GElf_Ehdr file;
    GElf_Shdr section;
    GElf_Sym symbol;
    PfxElfSymbol source = { 0 }; /* Local symbols follow one that names their file. */

    gelf_getehdr(elf, &file);
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        PfxElfSymbol function = { .size = symbol.st_size,
                                  .name = elf_strptr(elf, header->sh_link, symbol.st_name) };
        /* A debug file has the binary's addresses, but not its offsets. */
        const CodeSection *code = code_at_address(binary, symbol.st_value);

        if (GELF_ST_TYPE(symbol.st_info) == STT_FILE)
            source = (PfxElfSymbol){ .file = function.name, .unit = i };
        if (GELF_ST_BIND(symbol.st_info) == STB_LOCAL &&
            GELF_ST_VISIBILITY(symbol.st_other) == STV_DEFAULT && source.file && *source.file) {
            function.file = source.file;
            function.unit = source.unit;
        }
        if (!function.name || symbol.st_size == 0 ||
            !gelf_getshdr(elf_getscn(elf, symbol.st_shndx), &section) ||
            !(section.sh_flags & SHF_EXECINSTR) || (file.e_type != ET_REL && !code))
            continue;
        function.offset = file.e_type == ET_REL ? section.sh_offset + symbol.st_value
                                                : code->offset + (symbol.st_value - code->address);
        g_array_append_val(binary->functions, function);
    }
}

/* Among aliases the last is found, so put the name that people know there. */
static int compare_functions(const void *left, const void *right) {
    const PfxElfSymbol *a = left, *b = right;

    if (a->offset != b->offset)
        return pfx_compare_u64(a, b);
    return (int)strspn(b->name, "_") - (int)strspn(a->name, "_");
}

static void read_symbol_tables(PfxBinary *binary, Elf *elf) {
    GElf_Shdr header;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) &&
            (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM))
            read_functions(binary, elf, section, &header);
    g_array_sort(binary->functions, compare_functions);
}

PfxBinary *pfx_binary_open(int fd, GError **error) {
    static const Dwfl_Callbacks callbacks = { .find_debuginfo = find_no_debug_file,
                                              .section_address = dwfl_offline_section_address };
    g_autoptr(PfxBinary) binary = g_new0(PfxBinary, 1);
    int own_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    GElf_Shdr header;

    binary->code = g_array_new(FALSE, FALSE, sizeof(CodeSection));
    binary->functions = g_array_new(FALSE, FALSE, sizeof(PfxElfSymbol));
    binary->session = dwfl_begin(&callbacks);
    binary->module = dwfl_report_offline(binary->session, "", "", own_fd);
    dwfl_report_end(binary->session, NULL, NULL);
    if (!binary->module || !(binary->elf = dwfl_module_getelf(binary->module, &(GElf_Addr){ 0 }))) {
        pfx_fail(error, "%s", dwfl_errmsg(-1));
        return NULL;
    }

    for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->elf, section));) {
        if (!gelf_getshdr(section, &header) || !(header.sh_flags & SHF_EXECINSTR))
            continue;
        CodeSection code = { header.sh_offset, header.sh_size, header.sh_addr,
                             section_name(binary->elf, &header), section };
        g_array_append_val(binary->code, code);
    }
    g_array_sort(binary->code, pfx_compare_u64);
    read_symbol_tables(binary, binary->elf);
    return g_steal_pointer(&binary);
}

static char *build_id_of(Elf *elf) {
    const void *bytes;
    ssize_t size = dwelf_elf_gnu_build_id(elf, &bytes);
    GString *text = g_string_new(NULL);

    for (ssize_t i = 0; i < size; i++)
        g_string_append_printf(text, "%02x", ((const uint8_t *)bytes)[i]);
    return g_string_free(text, FALSE);
}

char *pfx_binary_build_id(const PfxBinary *binary) {
    return build_id_of(binary->elf);
}

const char *pfx_binary_debug_link(const PfxBinary *binary) {
    const char *name = dwelf_elf_gnu_debuglink(binary->elf, &(GElf_Word){ 0 });

    return name ? name : "";
}

static uint32_t checksum_of(int fd) {
    uint8_t buffer[1 << 16];
    uLong checksum = 0;
    ssize_t size;

    for (off_t at = 0; (size = pread(fd, buffer, sizeof buffer, at)) > 0; at += size)
        checksum = crc32_z(checksum, buffer, size);
    return checksum;
}

static bool are_one_build(Elf *binary, Elf *debug, int debug_fd) {
    g_autofree char *id = build_id_of(binary), *debug_id = build_id_of(debug);
    GElf_Word checksum;

    if (*id)
        return g_str_equal(id, debug_id);
    return dwelf_elf_gnu_debuglink(binary, &checksum) && checksum == checksum_of(debug_fd);
}

bool pfx_binary_add_debug_file(PfxBinary *binary, int fd, GError **error) {
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP_PRIVATE, NULL);

    if (elf_kind(elf) != ELF_K_ELF || !are_one_build(binary->elf, elf, fd)) {
        elf_end(elf);
        return pfx_fail(error, "its debug file is from another build");
    }
    binary->debug_elf = elf;
    binary->debug_dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);
    read_symbol_tables(binary, elf);
    return true;
}

void pfx_binary_free(PfxBinary *binary) {
    if (!binary)
        return;
    dwarf_end(binary->debug_dwarf);
    elf_end(binary->debug_elf);
    dwfl_end(binary->session);
    g_array_unref(binary->code);
    g_array_unref(binary->functions);
    g_free(binary);
}

const void *pfx_binary_section(PfxBinary *binary, const char *name, size_t *size,
                               uint64_t *address) {
    GElf_Shdr header;
    Elf_Scn *section = find_section(binary->elf, name, &header);

    if (!section && !(section = find_section(binary->debug_elf, name, &header)))
        return NULL;
    if ((header.sh_flags & SHF_COMPRESSED) && elf_compress(section, 0, 0) < 0)
        return NULL;
    Elf_Data *data = elf_getdata(section, NULL);
    if (!data)
        return NULL;
    *size = data->d_size;
    *address = header.sh_addr;
    return data->d_buf;
}

const void *pfx_binary_code(const PfxBinary *binary, uint64_t address, size_t size) {
    const CodeSection *section = code_at_address(binary, address);
    const Elf_Data *data = section ? elf_getdata(section->contents, NULL) : NULL;

    if (!data || !data->d_buf || address - section->address + size > data->d_size)
        return NULL;
    return (const char *)data->d_buf + (address - section->address);
}

bool pfx_binary_is_plt(const PfxBinary *binary, uint64_t address) {
    const CodeSection *section = code_at_address(binary, address);

    return section && g_str_has_prefix(section->name, ".plt");
}

GHashTable *pfx_binary_exports(const PfxBinary *binary) {
    enum { NOT_THE_DEFAULT_VERSION = 0x8000 };
    GHashTable *exports = g_hash_table_new(g_str_hash, g_str_equal);
    GElf_Shdr header = { 0 };
    Elf_Data *versions = elf_getdata(find_section(binary->elf, ".gnu.version", &header), NULL);
    Elf_Data *symbols = elf_getdata(find_section(binary->elf, ".dynsym", &header), NULL);
    GElf_Sym symbol;

    for (int i = 0; symbols && gelf_getsym(symbols, i, &symbol); i++) {
        char *name = elf_strptr(binary->elf, header.sh_link, symbol.st_name);
        GElf_Versym version = 0;

        gelf_getversym(versions, i, &version);
        if (name && symbol.st_shndx != SHN_UNDEF && !(version & NOT_THE_DEFAULT_VERSION))
            g_hash_table_insert(exports, name, GSIZE_TO_POINTER(symbol.st_value));
    }
    return exports;
}

uint64_t pfx_binary_address(const PfxBinary *binary, uint64_t offset) {
    const CodeSection *section = pfx_range_at(binary->code, offset);

    return section ? section->address + (offset - section->offset) : UINT64_MAX;
}

uint64_t pfx_binary_offset(const PfxBinary *binary, uint64_t address) {
    const CodeSection *section = code_at_address(binary, address);

    return section ? section->offset + (address - section->address) : UINT64_MAX;
}

uint64_t pfx_binary_text_offset(const PfxBinary *binary) {
    GElf_Phdr segment;

    for (int i = 0; gelf_getphdr(binary->elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X))
            return segment.p_offset;
    return 0;
}

bool pfx_binary_is_stripped(const PfxBinary *binary) {
    GElf_Shdr header;

    return !find_section(binary->elf, ".symtab", &header) &&
           !find_section(binary->debug_elf, ".symtab", &header);
}

const GArray *pfx_binary_functions(const PfxBinary *binary) {
    return binary->functions;
}

const PfxElfSymbol *pfx_binary_function_at(const PfxBinary *binary, uint64_t offset) {
    return pfx_range_at(binary->functions, offset);
}

Dwarf *pfx_binary_dwarf(PfxBinary *binary) {
    if (binary->debug_dwarf)
        return binary->debug_dwarf;
    return dwfl_module_getdwarf(binary->module, &(Dwarf_Addr){ 0 });
}
