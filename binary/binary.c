#include "binary/binary.h"

#include <elfutils/libdwfl.h>
#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#define HAVE_DECL_BASENAME 1 /* Or libiberty declares its own. */
#include <libiberty/demangle.h>

typedef struct {
    uint64_t offset, size, address;
} CodeSection;

struct PfxBinary {
    Dwfl *session;
    Dwfl_Module *module;
    Elf *elf;
    GArray *code;
    GArray *functions;
};

static int find_no_debug_file(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
                              const char *file, const char *link, GElf_Word crc, char **found) {
    return -1;
}

static void read_functions(PfxBinary *binary, Elf_Scn *table, const GElf_Shdr *header) {
    Elf_Data *data = elf_getdata(table, NULL);
    GElf_Ehdr file;
    GElf_Shdr section;
    GElf_Sym symbol;

    gelf_getehdr(binary->elf, &file);
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(binary->elf, header->sh_link, symbol.st_name);

        if (!name || symbol.st_size == 0 ||
            !gelf_getshdr(elf_getscn(binary->elf, symbol.st_shndx), &section) ||
            !(section.sh_flags & SHF_EXECINSTR))
            continue;
        uint64_t within = symbol.st_value - (file.e_type == ET_REL ? 0 : section.sh_addr);
        PfxElfSymbol function = { section.sh_offset + within, symbol.st_size, name };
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
        if (!gelf_getshdr(section, &header))
            continue;
        if (header.sh_flags & SHF_EXECINSTR)
            g_array_append_vals(binary->code,
                                &(CodeSection){ header.sh_offset, header.sh_size, header.sh_addr },
                                1);
        if (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM)
            read_functions(binary, section, &header);
    }
    g_array_sort(binary->code, pfx_compare_u64);
    g_array_sort(binary->functions, compare_functions);
    return g_steal_pointer(&binary);
}

void pfx_binary_free(PfxBinary *binary) {
    if (!binary)
        return;
    dwfl_end(binary->session);
    g_array_unref(binary->code);
    g_array_unref(binary->functions);
    g_free(binary);
}

const void *pfx_binary_section(PfxBinary *binary, const char *name, size_t *size,
                               uint64_t *address) {
    GElf_Shdr header;
    size_t names;

    if (elf_getshdrstrndx(binary->elf, &names) < 0)
        return NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->elf, section));) {
        if (!gelf_getshdr(section, &header) ||
            g_strcmp0(elf_strptr(binary->elf, names, header.sh_name), name) != 0)
            continue;
        Elf_Data *data = elf_getdata(section, NULL);
        if (!data)
            return NULL;
        *size = data->d_size;
        *address = header.sh_addr;
        return data->d_buf;
    }
    return NULL;
}

uint64_t pfx_binary_address(const PfxBinary *binary, uint64_t offset) {
    const CodeSection *section = pfx_range_at(binary->code, offset);

    return section ? section->address + (offset - section->offset) : UINT64_MAX;
}

const GArray *pfx_binary_functions(const PfxBinary *binary) {
    return binary->functions;
}

const PfxElfSymbol *pfx_binary_function_at(const PfxBinary *binary, uint64_t offset) {
    return pfx_range_at(binary->functions, offset);
}

Dwarf *pfx_binary_dwarf(PfxBinary *binary) {
    return dwfl_module_getdwarf(binary->module, &(Dwarf_Addr){ 0 });
}

char *pfx_demangle(const char *symbol) {
    g_autofree char *name = g_strdup(symbol);
    char *demangled;

    /* Go names hold dots, so cut only at suffixes that a C compiler adds. */
    static const char *const suffixes[] = { ".profix", ".cold",    ".part.",      ".isra.",
                                            ".llvm.",  ".__uniq.", ".constprop.", ".specialized." };
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        char *suffix = strstr(name, suffixes[i]);

        if (suffix)
            *suffix = '\0';
    }
    demangled = cplus_demangle(name, DMGL_AUTO | DMGL_PARAMS | DMGL_ANSI);
    return demangled ? demangled : g_steal_pointer(&name);
}
