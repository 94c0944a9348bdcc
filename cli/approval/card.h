/* Shows a request that waits. The agent's text cannot leave its own field. */
#pragma once

#include <jansson.h>

void approval_card_print(const json_t *approval);
/* Lists the rules that an approval for the whole session covers. */
void approval_card_print_standing(const json_t *approval);
/* The method, the scheme and the host, for mem_free. */
char *approval_card_summary(const json_t *approval);
