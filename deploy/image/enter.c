/* postern-enter: `postern enter` alone, linked statically, so that it runs in any image. */
#include "cli/cmdline/options.h"
#include "common/log.h"
#include "sandbox/control/exit_status.h"

static const struct command *const known[] = {&command_enter, NULL};

int main(int argc, char **argv)
{
    AUTO(options_free) struct arguments arguments = {0};
    struct error err = {0};

    fatal_init("postern-enter", SANDBOX_FAILED);
    if (argc < 1)
        return SANDBOX_FAILED;

    const char **words = (const char **)argv;
    words[0] = command_enter.name;
    if (!options_parse(&arguments, known, words, &err) || arguments_has(&arguments, "help")) {
        log_line("%s", err.text[0] ? err.text : "usage: postern-enter [FLAG]... -- COMMAND...");
        log_line("see `postern enter --help`");
        return SANDBOX_FAILED;
    }
    enum status status = command_enter.run(&arguments, &err);
    log_line("%s", err.text);
    return (int)status;
}
