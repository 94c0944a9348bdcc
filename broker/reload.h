/*
 * Loads the policy and its trusted certificates, which are replaced together or not at all. A
 * secret that cannot be read holds back neither.
 */
#pragma once

#include "broker/internal.h"

/* At the start, before the layers exist. */
MUST_USE bool reload_first(struct broker *broker, struct error *err);
/* Holds sessions and open requests to the new policy, and logs and records the outcome. */
bool reload_policy(struct broker *broker, struct error *err);
void reload_free(struct broker *broker);

/* Sends the proxy its share of the policy. */
void reload_configure_proxy(const struct broker *broker);
/* A new list, with a line for each setting that is applied only at the start and has changed. */
json_t *reload_list_unapplied(const struct broker *broker);
