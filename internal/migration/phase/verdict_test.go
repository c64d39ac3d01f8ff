package phase

import "testing"

func TestADamagedMySQLStillHasEveryEvent(t *testing.T) {
	s, _ := inPods(AllReads, "a", "b").RecordMismatch([2]bool{true, false})
	s = s.seeing(View{Missed: []string{"b"}})
	if s.Pod("b").Sole {
		t.Error("a lost pod is taken to hold the only copy of its last writes")
	}
	_, err := s.DropPod("a", "b", false, podTime)
	saysOr(t, err, "first go back to MySQL")
}

func TestAVerificationIsNotEqualIfAReadFoundDamageMeanwhile(t *testing.T) {
	for _, altered := range [][2]bool{{true, false}, {false, true}} {
		s := inPods(DualWrite)
		token, err := s.StartVerify(nil)
		saysOr(t, err, "")
		s, _ = s.RecordMismatch(altered)
		_, err = s.RecordVerdict(token, [2]bool{}, podTime)
		saysOr(t, err, "found to differ while this verification ran")
	}
}
