# Units for Autoware's diagnostic graph aggregator. This file has not been run with Autoware.
#
# 1. Add it to the `files` list of autoware-main.yaml.
# 2. Add `{ type: link, link: /degman/cameras }` to the list of /autoware/modes/autonomous.
#
# A closed gate then ends autonomous mode while a comfortable stop stays available. Linking it
# under /autoware/perception instead removes the comfortable stop too, and so forces an emergency
# stop.
#
# Under simulated time, launch degman with use_sim_time:=true. The aggregator times a status out by
# its stamp; should you forget, degman still stamps its diagnostics by /clock.
# For a degman in a namespace, `node` is its full name, such as /robot1/degman.
units:
  # Autoware allows a mode only at OK, so WARN (degraded) ends it too. To drive on while degraded,
  # wrap the link in a warn-to-ok unit.
  - path: /degman/cameras
    type: diag
    node: degman
    name: gate
    timeout: 0.6

  # Or link single cameras, by the names in the `cameras` parameter.
  - path: /degman/camera
    type: diag
    node: degman
    name: camera
    timeout: 0.6
