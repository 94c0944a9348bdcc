/* postern: the command line, and its help. */
#include <errno.h>

#include "cli/cmdline/complete.h"
#include "cli/cmdline/options.h"
#include "cli/console/console.h"
#include "common/log.h"
#include "common/process.h"
#include "sandbox/control/exit_status.h"
#include "sandbox/stage_main.h"

static void print_row(FILE *out, const char *term, const char *text)
{
    fprintf(out, "  %-19s  %s\n", term, text);
}

static void print_command_help(const struct command *command)
{
    printf("Usage: postern %s [FLAG]...%s%s\n\n%s.\n", command->name, command->operands ? " " : "",
           command->operands ? command->operands : "", command->summary);
    if (command->details)
        printf("\n%s\n", command->details);

    puts("\nFlags:");
    const struct flag *flag;
    for (size_t i = 0; (flag = options_flag_at(command, i)); i++) {
        AUTO_FREE char *term = mem_format("--%s %s%s", flag->name, flag->value ? flag->value : "",
                                          flag->value && flag->repeats ? "..." : "");
        print_row(stdout, term, flag->help);
    }
    for (const struct command *const *other = commands; *other; other++) {
        if (options_in_group(*other, command->name))
            printf("\nSee also: postern %s --help\n", (*other)->name);
    }
}

static void print_group_help(FILE *out, const char *group)
{
    if (!group[0])
        fputs("Postern lets agents call approved APIs without holding the real keys.\n\n", out);
    fputs("Usage: postern COMMAND [FLAG]... [ARGUMENT]...\n\nCommands:\n", out);
    for (const struct command *const *command = commands; *command; command++) {
        if (options_in_group(*command, group))
            print_row(out, (*command)->name, (*command)->summary);
    }
    fputs("\n`postern COMMAND --help` lists its flags. `postern --version` prints the version.\n",
          out);
}

static enum status run_group(const struct arguments *arguments, bool wants_help)
{
    print_group_help(wants_help ? stdout : stderr,
                     arguments->operand_count ? arguments->operands[0] : "");
    return wants_help ? STATUS_GOOD : STATUS_USAGE;
}

static enum status run_command(const struct arguments *arguments)
{
    struct error err = {0};
    enum status status = arguments->command->run(arguments, &err);
    if (status != STATUS_GOOD && err.text[0])
        log_line("%s", err.text);
    return status;
}

static enum status dispatch(const char *const *words)
{
    AUTO(options_free) struct arguments arguments = {0};
    struct error err;

    if (words[0] && (strcmp(words[0], "--version") == 0 || strcmp(words[0], "version") == 0)) {
        puts("postern " POSTERN_VERSION);
        return STATUS_GOOD;
    }
    if (words[0] && strcmp(words[0], "--complete") == 0) {
        complete_print(stdout, commands, words + 1);
        return STATUS_GOOD;
    }
    bool starts_with_help = words[0] && strcmp(words[0], "help") == 0;
    bool parsed = options_parse(&arguments, commands, words + starts_with_help, &err);
    const struct command *command = arguments.command;
    bool wants_help = starts_with_help || arguments_has(&arguments, "help");

    if (command && wants_help) {
        print_command_help(command);
        return STATUS_GOOD;
    }
    if (!parsed) {
        log_line("%s", err.text);
        log_line("see `postern %s%s--help`", command ? command->name : "", command ? " " : "");
        return command && command->wraps ? SANDBOX_FAILED : STATUS_USAGE;
    }
    return command ? run_command(&arguments) : run_group(&arguments, wants_help);
}

int main(int argc, char **argv)
{
    log_init("postern", STATUS_FAILED);
    stage_dispatch(argv + (argc > 0));
    process_harden();
    if (argc == 2 && strcmp(argv[1], CONSOLE_ARGUMENT) == 0)
        console_serve();

    enum status status = dispatch((const char *const *)argv + (argc > 0));
    errno = 0;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return (int)status;
    /* A reader that has seen enough, such as `head`, needs no complaint. */
    if (errno != EPIPE)
        log_line("cannot write the output: %s", errno ? strerror(errno) : "some of it is lost");
    return (int)(status == STATUS_GOOD ? STATUS_FAILED : status);
}
