#include "cli/cmdline/options.h"

static enum status run(const struct arguments *arguments, struct error *err)
{
    (void)arguments;
    error_format(err, "not written yet");
    return STATUS_FAILED;
}

const struct command command_allow = {.name = "allow", .summary = "", .run = run};
