#include "cli/cmdline/help.h"

#include "cli/cmdline/options.h"

static void print_row(FILE *out, const char *term, const char *text)
{
    fprintf(out, "  %-19s  %s\n", term, text);
}

void help_print_command(FILE *out, const struct command *const *known,
                        const struct command *command)
{
    fprintf(out, "Usage: postern %s [FLAG]...%s%s\n\n%s.\n", command->name,
            command->operands ? " " : "", command->operands ? command->operands : "",
            command->summary);
    if (command->details)
        fprintf(out, "\n%s\n", command->details);

    fputs("\nFlags:\n", out);
    const struct flag *flag;
    for (size_t i = 0; (flag = options_flag_at(command, i)); i++) {
        AUTO_FREE char *term = mem_format("--%s %s%s", flag->name, flag->value ? flag->value : "",
                                          flag->value && flag->repeats ? "..." : "");
        print_row(out, term, flag->help);
    }
    for (const struct command *const *other = known; *other; other++) {
        if (options_in_group(*other, command->name))
            fprintf(out, "\nSee also: postern %s --help\n", (*other)->name);
    }
}

void help_print_group(FILE *out, const struct command *const *known, const char *group)
{
    if (!group[0])
        fputs("Postern lets agents call approved APIs without holding the real keys.\n\n", out);
    fputs("Usage: postern COMMAND [FLAG]... [ARGUMENT]...\n\nCommands:\n", out);
    for (const struct command *const *command = known; *command; command++) {
        if (options_in_group(*command, group))
            print_row(out, (*command)->name, (*command)->summary);
    }
    fputs("\n`postern COMMAND --help` lists its flags. `postern --version` prints the version.\n",
          out);
}
