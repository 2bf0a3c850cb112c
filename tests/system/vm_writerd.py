"""What only the guest shows of writerd: cgroups of version 2, and an older io_uring."""
import os
from pathlib import Path

import test_memory
from harness import BusTest, program, wait_for


class Cgroups(test_memory.CgroupTest):
    pass


class Workers(BusTest):
    def test_io_urings_workers_keep_to_the_cpus(self):
        daemon = self.start_writerd('--cpus', 1, '--io', 'uring')
        self.execute(program('hazards'), 'count', 1)
        tasks = Path(f'/proc/{daemon.pid}/task')
        workers = wait_for(lambda: [int(task.name) for task in tasks.iterdir()
                                    if (task / 'comm').read_text().startswith('iou-wrk')],
                           'a worker')
        self.assertEqual([os.sched_getaffinity(worker) for worker in workers], [{1}] * len(workers))
