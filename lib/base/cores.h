// How many threads are worth starting.
#pragma once

// $OMP_NUM_THREADS if it is set. Else one for each core that the process may use, and no more than its control groups'
// CPU quota pays for: a container often shows all of its host's cores.
int usable_threads(void);

// That quota in cores, rounded up, or INT_MAX. `root` is the folder that holds proc/ and sys/.
int cpu_quota(const char *root);
