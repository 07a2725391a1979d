// SPDX-License-Identifier: GPL-2.0-only
/* Runs `0sim calibrate`, and measures a guest with the credit that it finds. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vtime.h"

static uint64_t calibrate(void)
{
	char * const argv[] = { "0sim", "calibrate", "--engine", "host", NULL };
	char * const env[] = { "XDG_STATE_HOME=/state", NULL };
	unsigned long credit;
	char line[1024];
	FILE *file;

	if (!must(fork()))
		must(execve("/0sim", argv, env));
	must(wait(NULL));

	file = fopen("/state/0sim/calibration/host.json", "r");
	while (file && fgets(line, sizeof(line), file)) {
		if (sscanf(line, " \"credit_cycles\": %lu", &credit) == 1)
			return credit;
	}
	errx(1, "no calibration");
}

void measure_credit(void)
{
	uint64_t credit = calibrate();

	report(credit, "credit_cycles");
	clock_config.credit_cycles = credit;
	measure_steps("calibrated");
	measure_timer_bounds("calibrated");

	/* As if the calibration's exits had been three times as dear as this guest's. */
	clock_config.credit_cycles = 3 * credit;
	measure_steps("overcredited");
	set_feature("vtime_check_credit", false);
	measure_steps("overcredited.off");
	set_feature("vtime_check_credit", true);

	/* As if they had been dearer by as much as the whole credit. */
	clock_config.credit_cycles = credit;
	clock_config.empty_run_cycles = 3 * credit;
	measure_steps("cut");
	clock_config.credit_cycles = 0;
	clock_config.empty_run_cycles = 0;
}
