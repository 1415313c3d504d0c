/* Slurm refuses a plugin that was built for another release, and then every script with --hetero-auto fails to
 * submit. So the plugin names the release that loads it. On any but its own, it only takes its options. */
#include <slurm/slurm.h>

#include "hetero.h"

#define RELEASE_MASK 0xffff00
#define BUILT_YEAR SLURM_VERSION_MAJOR(SLURM_VERSION_NUMBER)
#define BUILT_MONTH SLURM_VERSION_MINOR(SLURM_VERSION_NUMBER)

/* In place of SPANK_PLUGIN, whose version is a constant. */
const char plugin_name[] = "hetero";
const char plugin_type[] = "spank";
unsigned int plugin_version = SLURM_VERSION_NUMBER;
const unsigned int spank_plugin_version = 1;

/* `slurm-hetero doctor` reads this from the file. */
const struct {
	char words[25];
	unsigned char year, month;
} hetero_built_for = { "hetero plugin for Slurm ", BUILT_YEAR, BUILT_MONTH };

#pragma weak slurm_api_version

/* The API's number rises by one with each release, and since 23.11, number 40, there is one every May and November. */
static unsigned int release_of(long api)
{
	if (api < 40)
		return api == 39 ? SLURM_VERSION_NUM(23, 2, 0) : SLURM_VERSION_NUM(22, 5, 0);
	return SLURM_VERSION_NUM((23 + (api - 39) / 2), (api % 2 ? 5 : 11), 0);
}

__attribute__((constructor)) static void name_the_running_release(void)
{
	long api = slurm_api_version ? SLURM_VERSION_MAJOR(slurm_api_version()) : 0;
	/* If Slurm has left that calendar, a plugin built for such a release must still load there. */
	bool on_calendar = BUILT_YEAR <= 23 || BUILT_MONTH == 5 || BUILT_MONTH == 11;
	if (api && on_calendar)
		plugin_version = release_of(api);
}

bool built_for_this_slurm(void)
{
	return (plugin_version & RELEASE_MASK) == (SLURM_VERSION_NUMBER & RELEASE_MASK);
}
