/* `postern secret`, as postern-broker carries it out. None of them prints a secret. */
#pragma once

#include "broker/secrets/commands/oneshot.h"

once_fn once_secret_set, once_secret_list, once_secret_remove, once_secret_import,
    once_secret_rekey;
