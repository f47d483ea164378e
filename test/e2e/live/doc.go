// Package live tests live delivery and rotation in place, on clusters that the rig boots.
package live
