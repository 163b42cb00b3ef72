package guests

import "testing"

func TestIdentifyNeedsBothMarks(t *testing.T) {
	if guest, err := identify("berth-lab\n", "quiet berth_lab=v1\n"); err != nil || !guest.CgroupV1 {
		t.Errorf("both marks: got %+v, %v", guest, err)
	}
	for _, marks := range [][2]string{
		{"Standard PC (Q35 + ICH9, 2009)", "berth_lab=v1"},
		{"berth-lab", "quiet"},
		{"berth-lab", "not_berth_lab=v1"},
		{"berth-lab", "berth_lab=other"},
		{"", ""},
	} {
		if guest, err := identify(marks[0], marks[1]); err == nil {
			t.Errorf("%q passed as guest %s", marks, guest.Name)
		}
	}
}
