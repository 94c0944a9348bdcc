/* Reads its arguments as `postern` would, and runs nothing. Prints the command that they name. */
#include <stdio.h>

#include "cli/cmdline/options.h"

int main(int argc, char **argv)
{
    AUTO(options_free) struct arguments arguments = {0};
    struct error err;

    if (!options_parse(&arguments, commands, (const char *const *)argv + (argc > 0), &err)) {
        fprintf(stderr, "%s\n", err.text);
        return STATUS_USAGE;
    }
    puts(arguments.command ? arguments.command->name : "");
    return STATUS_GOOD;
}
