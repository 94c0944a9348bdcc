#include "common/fatal.h"

#include <stdio.h>
#include <unistd.h>

static const char *program_name = "postern";
static int exit_status = 1;

void fatal_init(const char *program, int status)
{
    program_name = program;
    exit_status = status;
}

const char *fatal_program(void)
{
    return program_name;
}

void fatal_exit(const char *literal)
{
    if (literal)
        fprintf(stderr, "%s: %s\n", program_name, literal); /* unbuffered, so it allocates none */
    _exit(exit_status);
}
