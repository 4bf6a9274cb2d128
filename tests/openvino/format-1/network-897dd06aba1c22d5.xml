<net name="ngbuild" version="11">
 <layers>
  <layer id="0" name="Parameter_0" type="Parameter" version="opset1">
   <data element_type="f32" shape="2,2" />
   <output>
    <port id="0" precision="FP32">
     <dim>2</dim>
     <dim>2</dim>
    </port>
   </output>
  </layer>
  <layer id="1" name="Parameter_1" type="Parameter" version="opset1">
   <data element_type="i32" shape="2" />
   <output>
    <port id="0" precision="I32">
     <dim>2</dim>
    </port>
   </output>
  </layer>
  <layer id="2" name="Const_2" type="Const" version="opset1">
   <data element_type="f32" shape="2,2" offset="0" size="16" />
   <output>
    <port id="0" precision="FP32">
     <dim>2</dim>
     <dim>2</dim>
    </port>
   </output>
  </layer>
  <layer id="3" name="MatMul_3" type="MatMul" version="opset1">
   <data transpose_a="false" transpose_b="true" />
   <input>
    <port id="0" precision="FP32">
     <dim>2</dim>
     <dim>2</dim>
    </port>
    <port id="1" precision="FP32">
     <dim>2</dim>
     <dim>2</dim>
    </port>
   </input>
   <output>
    <port id="2" precision="FP32">
     <dim>2</dim>
     <dim>2</dim>
    </port>
   </output>
  </layer>
  <layer id="4" name="ReLU_4" type="ReLU" version="opset1">
   <input>
    <port id="0" precision="FP32">
     <dim>2</dim>
     <dim>2</dim>
    </port>
   </input>
   <output>
    <port id="1" precision="FP32">
     <dim>2</dim>
     <dim>2</dim>
    </port>
   </output>
  </layer>
  <layer id="5" name="Const_5" type="Const" version="opset1">
   <data element_type="i32" shape="" offset="64" size="4" />
   <output>
    <port id="0" precision="I32" />
   </output>
  </layer>
  <layer id="6" name="Gather_6" type="Gather" version="opset8">
   <data batch_dims="0" />
   <input>
    <port id="0" precision="FP32">
     <dim>2</dim>
     <dim>2</dim>
    </port>
    <port id="1" precision="I32">
     <dim>2</dim>
    </port>
    <port id="2" precision="I32" />
   </input>
   <output>
    <port id="3" precision="FP32">
     <dim>2</dim>
     <dim>2</dim>
    </port>
   </output>
  </layer>
  <layer id="7" name="Result_7" type="Result" version="opset1">
   <input>
    <port id="0" precision="FP32">
     <dim>2</dim>
     <dim>2</dim>
    </port>
   </input>
  </layer>
 </layers>
 <edges>
  <edge from-layer="0" from-port="0" to-layer="3" to-port="0" />
  <edge from-layer="2" from-port="0" to-layer="3" to-port="1" />
  <edge from-layer="3" from-port="2" to-layer="4" to-port="0" />
  <edge from-layer="4" from-port="1" to-layer="6" to-port="0" />
  <edge from-layer="1" from-port="0" to-layer="6" to-port="1" />
  <edge from-layer="5" from-port="0" to-layer="6" to-port="2" />
  <edge from-layer="6" from-port="3" to-layer="7" to-port="0" />
 </edges>
</net>
