/* Asks package clients, such as npm and pip, which registry they use. */
#pragma once

#include "policy/file/load.h"

/* As policy_load, but it waits for the clients whose answers the policy needs. */
MUST_USE static inline struct policy *policy_load_asking(const struct load_options *options,
                                                         struct error *err)
{
    return load_with(options, true, err);
}
