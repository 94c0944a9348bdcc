/* The entry point of the hidden subcommands that control/stage.h names. */
#pragma once

/* Call it at the start of main, with argv[1] onwards. It returns only if they name no stage. */
void stage_dispatch(char *const *words);
