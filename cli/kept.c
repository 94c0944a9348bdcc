#include "cli/cmdline/options.h"

static enum status list(const struct arguments *arguments, struct error *err)
{
    (void)arguments;
    error_format(err, "not written yet");
    return STATUS_FAILED;
}

const struct command command_kept_list = {.name = "kept list", .summary = "", .run = list};

static enum status rm(const struct arguments *arguments, struct error *err)
{
    (void)arguments;
    error_format(err, "not written yet");
    return STATUS_FAILED;
}

const struct command command_kept_rm = {.name = "kept rm", .summary = "", .run = rm};
