// Package tutorial follows docs/tutorial.md on a cluster in the rig.
package tutorial
