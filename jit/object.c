#include "jit/object.h"

#include <unistd.h>

enum { BYTES_PER_STUB = 16 };

PfxElfObject pfx_object_parse(const Pfx__Object *object) {
    const char *file = (const char *)object->elf.data;
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)file;
    PfxElfObject elf = { .sections = (const Elf64_Shdr *)(file + header->e_shoff),
                         .section_count = header->e_shnum };

    elf.section_names = file + elf.sections[header->e_shstrndx].sh_offset;
    for (size_t i = 0; i < elf.section_count; i++)
        if (elf.sections[i].sh_type == SHT_SYMTAB) {
            elf.symbols = (const Elf64_Sym *)(file + elf.sections[i].sh_offset);
            elf.symbol_count = elf.sections[i].sh_size / sizeof(Elf64_Sym);
            elf.symbol_names = file + elf.sections[elf.sections[i].sh_link].sh_offset;
        }
    return elf;
}

uint64_t pfx_round_to_pages(uint64_t size) {
    uint64_t page = sysconf(_SC_PAGESIZE);

    return (size + page - 1) / page * page;
}

uint64_t pfx_object_part_size(const Pfx__Object *object, bool text) {
    PfxElfObject elf = pfx_object_parse(object);
    uint64_t size = 1;

    for (size_t i = 0; i < elf.section_count; i++) {
        const Elf64_Shdr *section = &elf.sections[i];

        if (section->sh_type == SHT_RELA && elf.sections[section->sh_info].sh_flags & SHF_ALLOC)
            size += section->sh_size / sizeof(Elf64_Rela) * BYTES_PER_STUB;
        else if (section->sh_flags & SHF_ALLOC && text == !!(section->sh_flags & SHF_EXECINSTR))
            size += section->sh_size + section->sh_addralign + 2 * (uint64_t)BYTES_PER_STUB;
    }
    return pfx_round_to_pages(size);
}

uint64_t pfx_object_image_size(const Pfx__Object *object) {
    return pfx_object_part_size(object, true) + pfx_object_part_size(object, false) +
           pfx_round_to_pages(object->counters_size);
}

bool pfx_object_each_undefined(const Pfx__Object *object, PfxNameVisitor *visit, void *data,
                               GError **error) {
    PfxElfObject elf = pfx_object_parse(object);

    for (size_t i = 1; i < elf.symbol_count; i++) {
        const char *name = elf.symbol_names + elf.symbols[i].st_name;

        if (elf.symbols[i].st_shndx == SHN_UNDEF && !g_str_equal(name, "_GLOBAL_OFFSET_TABLE_") &&
            !visit(name, data, error))
            return false;
    }
    return true;
}
