// Compiles one style sheet.
#include <cstdio>
#include <sass/context.h>

int main(int, char **argv) {
    Sass_File_Context *file = sass_make_file_context(argv[1]);
    Sass_Context *context = sass_file_context_get_context(file);
    int status = sass_compile_file_context(file);

    if (status != 0)
        std::fputs(sass_context_get_error_message(context), stderr);
    else
        std::puts(sass_context_get_output_string(context));
    return status;
}
