/* Asks the user's package clients, such as npm and pip, which registry they use. */
#pragma once

#include "policy/file/load.h"

/*
 * Calls policy_load. If the policy needs answers that the options lack, it runs each client, keeps
 * the answers in the options' `registries` or `run`, and loads again. It blocks for up to 20
 * seconds a client, so it is for start-up only.
 */
MUST_USE struct policy *policy_load_asking(const struct load_options *options, struct error *err);
