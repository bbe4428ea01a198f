"""Health: from what the sources saw, to a verdict. It has no I/O, no clock and no randomness.

Theory of operation
-------------------
Each function in `machine` takes the last state, one observation and the time, and returns the next
state and the events to publish. It works on a `Transition`, which holds a copy of the state. So the
agent, `gpuward replay` and the tests all run the same code, on whichever clock they have.

A *fault* is one thing that is wrong with one *subject*: a card, an NVSwitch, another component or
the node. It makes its subject degraded or failed, and is *active* until it clears. A *notice* is
only an event. What each fault means and how it clears is data, in `faults.toml`; `catalogue` reads
it.

Observations come in three forms:

- A *signal* is a driver's error report: a kernel line or an event. `signals` counts it, and
  `xid_rules` reads its severity.
- *Findings* are results for components that are not accelerators. `host` makes them from scans of
  the RDMA ports, the PCIe paths and the host's memory, and a rule's command makes its own.
  `components` takes them straight to stage 4 below.
- A *sample* is an accelerator's present readings. Each round of samples goes through these stages:

1. Who is here? `identity` compares the cards that we remember with those that answer and those on
   the PCI bus. A card is its UUID, and a machine is its set of cards. `inventory` then carries each
   card's faults to where it is now, and drops those of cards that were replaced, or that belong to
   another machine.
2. What is normal for each card? `baselines` keeps the links that have been up, its widest PCIe
   link, and the errors that are already reported.
3. What is wrong? `polling` runs the `checks` and the site's `thresholds` on the cards that answer.
   `presence` looks at those that are listed and silent, and `absence` at those that are not
   listed. Each finds evidence, finds all well, or cannot tell.
   A guess can degrade a card, but never fail it.
4. Has it lasted? `debounce` turns a finding into a change only once two cycles agree and the
   fault's time has passed. `lifecycle` then raises or clears the fault. Until then `pending`
   tells which way it is heading.
5. What has been mended? `recovery` clears faults after a reset or a reboot, once their card has
   passed the checks. `clearing` does so on an operator's word.

In most cycles nothing has changed that a check depends on, and all five are skipped. `calm` says
which changes count, and `node_step.rest_until` for how long a caller need take no step at all.

One cause often shows as many faults, on several cards. `incidents` groups them as they are raised,
picks the cause, counts it against that card alone, and gives up on a card that repairs do not help.
`tally` counts each incident once, for the metrics.
`card_records` keeps each card's incidents and its condemnation, which follow it to other nodes.

`load_tests` says when a device may be put under our own load, and judges what that has shown.

`silences` turns the faults that an operator has silenced into notices, and `rerating` applies a
change of settings to those that are active. `verdicts` sums it all up.

A device that cannot be seen is `unknown`, which neither adds nor lifts a taint. `validation`
follows each step (see `node_step`): after each reason for doubt, a device must stay well for a
while before its node takes work again. `quarantine` turns verdict and validation into taints.

`repair` is a machine of its own, which reads the verdict and decides on resets and reboots. It
tells this one only of its resets, and `own_resets` then marks the faults that they mend.

`state` lists all that is remembered: `Memory` is stored, and the rest is learnt again at a restart.
Where the state file is lost or behind, `handover` takes up what an earlier run left on the Node.

What other packages import
--------------------------
- To report: `observations`, with `debounce.Evidence`, `provisions.Surroundings`, `patterns` and
  `identity.locate_silent`.
- To run it: `machine`, `validation`, `node_step`, `command_runs.Run` and `state`.
- To act on it: `node_state`, `quarantine`, `repair`, and `load_tests.access` and `.judging`.
- To explain it: `catalogue`, `remedies`, `coverage`, `xid_rules` and `baselines.has_joined_fabric`.
- To show a card's past: `card_records.history`.
"""
