/*
 * The policy and its trusted certificates, which are replaced together or not at all. A secret that
 * cannot be read holds back neither.
 */
#pragma once

#include <jansson.h>

#include "policy/policy.h"

struct broker;

MUST_USE bool config_load(struct broker *broker, struct error *err);

/* A new list, with a line for each setting that is applied only at the start and has changed. */
json_t *config_unapplied(const struct broker *broker);

/* Loads again, holds sessions and open exchanges to the result, and logs and records the outcome.
 */
bool config_reload(struct broker *broker, struct error *err);
