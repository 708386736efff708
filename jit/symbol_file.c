#include "jit/symbol_file.h"

#include "binary/names.h"

#include <inttypes.h>

static uint64_t append_aligned(GByteArray *file, const void *bytes, size_t size) {
    g_byte_array_append(file, (const uint8_t[8]){ 0 }, -file->len % 8);
    g_byte_array_append(file, bytes, size);
    return file->len - size;
}

/* Each process holds a copy, so it has only symbols and unwind tables. Sections keep their numbers,
 * to which symbols refer. */
static GByteArray *symbol_file(const PfxElfObject *elf, const char *file,
                               const uint64_t *addresses) {
    g_autofree Elf64_Shdr *sections =
        g_memdup2(elf->sections, elf->section_count * sizeof *sections);
    GByteArray *result =
        g_byte_array_append(g_byte_array_new(), (const uint8_t *)file, sizeof(Elf64_Ehdr));

    for (size_t i = 1; i < elf->section_count; i++) {
        Elf64_Shdr *section = &sections[i];

        section->sh_addr = addresses[i];
        section->sh_flags &= SHF_ALLOC | SHF_EXECINSTR;
        if (section->sh_type == SHT_SYMTAB || section->sh_type == SHT_STRTAB)
            section->sh_offset =
                append_aligned(result, file + section->sh_offset, section->sh_size);
        else if (!addresses[i])
            *section = (Elf64_Shdr){ .sh_type = SHT_NULL };
        else if (section->sh_flags & SHF_EXECINSTR)
            section->sh_type = SHT_NOBITS;
        else
            section->sh_offset =
                append_aligned(result, GSIZE_TO_POINTER(addresses[i]), section->sh_size);
    }
    uint64_t table = append_aligned(result, sections, elf->section_count * sizeof *sections);
    ((Elf64_Ehdr *)result->data)->e_shoff = table;
    return result;
}

static char *perf_map(const PfxElfObject *elf, const uint64_t *addresses) {
    GString *lines = g_string_new("");

    for (size_t i = 0; i < elf->symbol_count; i++) {
        const Elf64_Sym *symbol = &elf->symbols[i];

        if (symbol->st_size == 0 || symbol->st_shndx >= elf->section_count ||
            !(elf->sections[symbol->st_shndx].sh_flags & SHF_EXECINSTR))
            continue;
        g_autofree char *name = pfx_demangle(elf->symbol_names + symbol->st_name);
        g_string_append_printf(lines, "%" PRIx64 " %" PRIx64 " %s\n",
                               addresses[symbol->st_shndx] + symbol->st_value, symbol->st_size,
                               g_strdelimit(name, "\n", ' '));
    }
    return g_string_free(lines, FALSE);
}

void pfx_describe_image(const PfxElfObject *elf, const void *file, const uint64_t *addresses,
                        Pfx__Image *image) {
    GByteArray *bytes = symbol_file(elf, file, addresses);

    image->symbol_file.len = bytes->len;
    image->symbol_file.data = g_byte_array_free(bytes, FALSE);
    image->perf_map = perf_map(elf, addresses);
}
