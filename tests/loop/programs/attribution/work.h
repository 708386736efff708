/* work_for() spends three quarters of its time in one function and a quarter in another. */
#pragma once

void work_for(int cpu_ms);
